// Keyboard shortcuts. A button's `data-keys` click it while it is visible, and appear in the Keys dialog.

import { $, capitalizeSentence, createElement } from "./dom.js";

const buttons = [...document.querySelectorAll("[data-keys]")];
const handlersByKey = new Map();

/** Registers a shortcut that has no button. It is active while `view` is visible. */
export function registerShortcut(view, key, handler) {
  handlersByKey.set(key, () => view.hidden || handler());
}

/** Formats a KeyboardEvent as in `data-keys`, such as "Ctrl+Shift+z". */
function formatShortcut({ key, ctrlKey, metaKey, shiftKey, altKey }) {
  const baseKey = key.length === 1 ? key.toLowerCase() : key;
  const isAltGraph = ctrlKey && altKey; // some keyboard layouts need it for [ and ]
  return (ctrlKey || metaKey) && !isAltGraph ? `Ctrl+${shiftKey ? "Shift+" : ""}${baseKey}` : baseKey;
}

addEventListener("keydown", (event) => {
  if (!event.key || event.isComposing || document.querySelector("dialog[open]")) return;
  const shortcut = formatShortcut(event);
  if (event.altKey && /^[a-z0-9]$/.test(shortcut)) return; // reserved by the browser
  if (event.target.type === "text" && shortcut !== "Ctrl+Enter") return;
  const button = buttons.find(
    (candidate) => candidate.dataset.keys.split(" ").includes(shortcut) && !candidate.closest("[hidden]"),
  );
  const handler = button ? () => button.click() : handlersByKey.get(shortcut);
  if (!handler) return;
  event.preventDefault();
  handler();
});

const firstStaticRow = $("shortcut-list").firstElementChild;
for (const button of buttons) {
  const keys = button.dataset.keys.split(" ")[0].split("+").map(capitalizeSentence).join(" ");
  button.title = `${button.dataset.description} (${keys})`;
  const [row, definition] = [createElement("div"), createElement("dd")];
  definition.append(createElement("kbd", { textContent: keys }));
  row.append(createElement("dt", { textContent: button.dataset.description }), definition);
  firstStaticRow.before(row);
}
$("show-shortcuts").onclick = () => $("shortcuts").showModal();
