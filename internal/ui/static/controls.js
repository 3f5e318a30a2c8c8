// @ts-check
// What the keyboard and the forms do. The listeners are the document's, since a merge can replace any element.
import { refresh } from "./live.js";

const typingPause = 150;
let typing = 0;

/** A filter is kept in the address, so that it can be bookmarked and outlasts a reload. @param {HTMLFormElement} form */
function applyFilter(form) {
  const url = new URL(location.href);
  for (const [name, value] of new FormData(form)) {
    if (value) url.searchParams.set(name, String(value));
    else url.searchParams.delete(name);
  }
  if (form.id === "among") url.searchParams.delete("from");
  history.replaceState(null, "", url);
  refresh();
}

document.addEventListener("input", ({ target }) => {
  const form = target instanceof Element && target.closest("form[data-filter]");
  if (form instanceof HTMLFormElement) {
    clearTimeout(typing);
    typing = setTimeout(applyFilter, target instanceof HTMLInputElement ? typingPause : 0, form);
  }
});

document.addEventListener("submit", async (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if ("filter" in form.dataset) {
    event.preventDefault();
    applyFilter(form);
  } else if (form.dataset.post && event.submitter?.getAttribute("value")) {
    const response = await fetch(form.dataset.post, { method: "POST" }).catch(() => null);
    if (!response?.ok) alert(`That may not have been done: ${(await response?.text()) ?? "heddle ui does not answer"}`);
    // The button that had the focus is about to go.
    document.getElementById("main")?.focus({ preventScroll: true });
    refresh();
  }
});

document.addEventListener("click", ({ target }) => {
  const dialog = target instanceof HTMLElement && document.getElementById(target.dataset.opens ?? "");
  if (dialog instanceof HTMLDialogElement) dialog.showModal();
});

document.addEventListener("keydown", (event) => {
  const { target } = event;
  if (!(target instanceof HTMLElement) || event.ctrlKey || event.metaKey || event.altKey) return;
  const next = target.parentElement?.id === "map" ? neighbour(target, event.key) : event.key === "/" && !target.matches("input, select") && document.getElementById("search");
  if (next instanceof HTMLElement) {
    event.preventDefault();
    next.focus();
  }
});

/** @param {HTMLElement} tile @param {string} key */
function neighbour(tile, key) {
  const map = /** @type {HTMLElement} */ (tile.parentElement);
  const tiles = [...map.children];
  const at = tiles.indexOf(tile);
  const columns = getComputedStyle(map).gridTemplateColumns.split(" ").length;
  const to = { ArrowLeft: at - 1, ArrowRight: at + 1, ArrowUp: at - columns, ArrowDown: at + columns, Home: 0, End: tiles.length - 1 }[key];
  return to === undefined ? null : (tiles[to] ?? tile);
}

// A tooltip is slow to come, and never comes for the keyboard.
for (const type of ["focusin", "pointerover"]) {
  document.addEventListener(type, ({ target }) => {
    const label = document.getElementById("pointed");
    if (label && target instanceof HTMLElement && target.parentElement?.id === "map") label.textContent = target.title;
  });
}
