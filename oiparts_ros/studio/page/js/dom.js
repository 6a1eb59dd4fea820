// DOM and text helpers. User-supplied names are set only as `textContent` or attributes, never as HTML.

export const $ = (id) => document.getElementById(id);

export const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);

/** Clones a <template>, and returns its elements keyed by `data-ref`. */
export function cloneTemplate(id) {
  const elements = document.importNode($(id).content, true).querySelectorAll("[data-ref]");
  return Object.fromEntries([...elements].map((element) => [element.dataset.ref, element]));
}

/** Skips unchanged text, so that a selection is kept and screen readers do not repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Capitalizes the first word, unless it is a file name or an identifier. */
export const capitalizeSentence = (text) =>
  text.replace(/^[a-z](?=[a-z]*(?:[ ,:;]|$))/, (letter) => letter.toUpperCase());

export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export const quoteNames = (names) => names.map((name) => `“${name}”`).join(", ");

/** `button` opens the file `input`. Calls `onFiles` on every selection, even if it equals the previous one. */
export function bindFileInput(button, input, onFiles) {
  button.onclick = () => input.click();
  input.onchange = () => {
    onFiles([...input.files]);
    input.value = "";
  };
}
