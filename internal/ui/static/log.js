// @ts-check
// Follows the output that #log names. Whatever that holds goes into the page only as text.

const pause = 1000;
// The pane keeps about this many characters, in at most this many pieces.
const mostCharacters = 400_000;
const mostPieces = 2000;

/** @type {{pane: HTMLElement, source: string} | null} */
let following = null;

export function followLog() {
  const pane = document.getElementById("log");
  const source = pane?.dataset.log;
  if (pane === following?.pane && source === following.source) return;
  following = pane && source ? { pane, source } : null;
  if (following) follow(following);
}

/** @param {{pane: HTMLElement, source: string}} log */
async function follow(log) {
  const [text, status] = /** @type {HTMLElement[]} */ ([...log.pane.children]);
  const screen = new Screen(text);
  for (let offset = "0"; log === following; await new Promise((resolve) => setTimeout(resolve, pause))) {
    if (document.hidden) continue;
    const response = await fetch(`${log.source}&offset=${offset}`).catch(() => null);
    const body = await response?.text().catch(() => undefined);
    if (log !== following) return;
    if (!response?.ok || body === undefined) {
      status.textContent = body ?? "heddle ui does not answer";
      continue;
    }
    /** @type {{chunks: {stderr?: boolean, data?: string}[] | null, offset: string, done: boolean, skipped: boolean}} */
    const part = JSON.parse(body);
    const atEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 30;
    if (part.skipped) screen.skip();
    for (const chunk of part.chunks ?? []) screen.write(Uint8Array.from(atob(chunk.data ?? ""), (c) => c.charCodeAt(0)), Boolean(chunk.stderr));
    if (part.done) screen.finish();
    if (atEnd) text.scrollTop = text.scrollHeight;
    const state = part.done ? "The attempt has ended." : "Following.";
    const said = screen.shortened ? `${state} Only the newest output is shown.` : state;
    if (status.textContent !== said) status.textContent = said;
    if (part.done) return;
    offset = part.offset;
  }
}

// Colours, cursor movements and choices of a character set, whole, and the start of one at the end of what has come so far.
const sequence = /\x1b(?:\[[0-?]{0,32}[@-~]|[()][0-~])/g;
const unfinished = /\x1b(?:\[[0-?]{0,32}|[()])?$/;
const invisible = /[^\P{Cc}\n\t\r]|\p{Bidi_Control}/gu;

/** Shows bytes as a simple terminal would: a carriage return starts its line again, as progress bars expect. */
class Screen {
  /** @param {HTMLElement} element */
  constructor(element) {
    this.element = element;
    this.characters = 0;
    this.shortened = false;
    this.streams = newStreams();
    element.replaceChildren();
  }

  /** Drops what is shown, since what follows does not join it. */
  skip() {
    this.element.replaceChildren();
    this.characters = 0;
    this.shortened = true;
    this.streams = newStreams();
  }

  /** @param {Uint8Array} bytes @param {boolean} stderr */
  write(bytes, stderr) {
    const stream = this.streams[Number(stderr)];
    const raw = stream.held + stream.decoder.decode(bytes, { stream: true });
    const begun = raw.match(unfinished)?.[0] ?? "";
    const text = raw.slice(0, raw.length - begun.length).replace(sequence, "");
    // What a carriage return does depends on what follows it.
    stream.held = (text.endsWith("\r") ? "\r" : "") + begun;
    this.add(text, stderr);
  }

  finish() {
    this.streams.forEach((stream, i) => this.add(stream.held.replaceAll("\r", "") + stream.decoder.decode(), i === 1));
  }

  /** @param {string} raw @param {boolean} stderr */
  add(raw, stderr) {
    const visible = raw.replace(invisible, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
    const lines = visible.split("\n").map((line) => line.split("\r"));
    if (lines[0].slice(1).some(Boolean)) this.eraseLine();
    const text = lines.map((drafts) => drafts.findLast(Boolean) ?? "").join("\n");
    if (!text) return;
    const piece = Object.assign(document.createElement("span"), { className: stderr ? "stderr" : "", textContent: text });
    this.element.append(piece);
    this.characters += text.length;
    for (let first; (first = this.element.firstChild) && first !== piece && (this.characters > mostCharacters || this.element.childNodes.length > mostPieces); ) {
      this.characters -= first.textContent?.length ?? 0;
      this.shortened = true;
      first.remove();
    }
  }

  eraseLine() {
    for (let last; (last = this.element.lastChild); last.remove()) {
      const text = last.textContent ?? "";
      const kept = text.slice(0, text.lastIndexOf("\n") + 1);
      this.characters -= text.length - kept.length;
      if (kept) {
        last.textContent = kept;
        return;
      }
    }
  }
}

/** One for standard output and one for standard error. */
const newStreams = () => [0, 1].map(() => ({ decoder: new TextDecoder(), held: "" }));
