// @ts-check
// Keeps the page up to date, by asking for it again and merging in what has changed.

const leastPause = 2000;
// The pause grows with the time that a page takes, so that a large cluster is not kept busy by those who watch it.
const pausePerWork = 8;

const alert = /** @type {HTMLElement} */ (document.getElementById("alert"));
let afterChange = () => {};
let timer = 0;
let asking = new AbortController();
let shownAt = new Date();

/** @param {() => void} drawn is called at once, and after each change. */
export function keepLive(drawn) {
  afterChange = drawn;
  drawn();
  timer = setTimeout(refresh, leastPause);
  document.addEventListener("visibilitychange", refresh);
}

/** Replaces any request that is under way. A hidden page asks for nothing. */
export async function refresh() {
  clearTimeout(timer);
  asking.abort();
  if (document.hidden) return;
  const { signal } = (asking = new AbortController());
  const began = performance.now();
  let work = 0;
  try {
    const response = await fetch(location.href, { signal });
    if (show(response.status, new DOMParser().parseFromString(await response.text(), "text/html"))) work = performance.now() - began;
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof TypeError)) throw error;
    markStale("heddle ui does not answer; if it has ended, start it again and open its link");
  }
  timer = setTimeout(refresh, Math.max(leastPause, pausePerWork * work));
}

/** @param {number} status @param {Document} fresh */
function show(status, fresh) {
  const page = fresh.getElementById("page");
  // While the cluster is away, its last figures say more than an empty page would.
  if (!page || (status >= 500 && !document.getElementById("failure"))) {
    markStale((fresh.getElementById("cause") ?? fresh.body).textContent ?? "");
    return false;
  }
  Idiomorph.morph(document.getElementById("page"), page, { callbacks: { beforeNodeMorphed: needsMerging } });
  document.title = fresh.title;
  document.body.classList.remove("stale");
  alert.textContent = "";
  shownAt = new Date();
  afterChange();
  return true;
}

/**
 * Spares what is unchanged, what the user is working in, and what a script has filled.
 * @param {Node} old @param {Node} fresh
 */
function needsMerging(old, fresh) {
  if (old instanceof HTMLElement && fresh instanceof HTMLElement && "keep" in old.dataset && old.id === fresh.id) {
    Object.assign(old.dataset, fresh.dataset);
    return false;
  }
  return !old.isEqualNode(fresh) && !(old === document.activeElement && (old instanceof HTMLInputElement || old instanceof HTMLSelectElement));
}

/** @param {string} cause */
function markStale(cause) {
  const text = `Not updated since ${shownAt.toLocaleTimeString()}: ${cause.trim()}.`;
  document.body.classList.add("stale");
  // A screen reader speaks each change.
  if (alert.textContent !== text) alert.textContent = text;
}
