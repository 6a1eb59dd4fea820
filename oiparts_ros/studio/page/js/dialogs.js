// Notifications and modal dialogs.

import { $, capitalizeSentence, cloneTemplate, createElement } from "./dom.js";

const NOTIFICATION_TIMEOUT_MS = 5000;
const UNDO_TIMEOUT_MS = 15_000;

let outageNotification = null;

/**
 * Replaces the current notification, and returns its element. A warning or an error stays until it is dismissed.
 * The async function `onUndo` adds an Undo button.
 */
export function showNotification(message, { level = "ok", onUndo } = {}) {
  const { notification, text, undoButton, closeButton } = cloneTemplate("notification");
  const dismiss = () => notification.remove();
  notification.dataset.level = level;
  text.textContent = capitalizeSentence(message);
  closeButton.onclick = dismiss;
  undoButton.hidden = !onUndo;
  undoButton.onclick = () => {
    dismiss();
    onUndo().catch(showError);
  };
  if (level === "ok") setTimeout(dismiss, onUndo ? UNDO_TIMEOUT_MS : NOTIFICATION_TIMEOUT_MS);
  $("notifications").replaceChildren(notification);
  return notification;
}

export function showError(error) {
  const notification = showNotification(error.message, { level: "error" });
  if (error.isOutage) outageNotification = notification;
}

export const clearNotifications = () => $("notifications").replaceChildren();

export const clearOutageNotification = () => outageNotification?.remove();

/**
 * `choices` maps each button's text to its CSS class. `inputLabel` adds a text input, which starts as `initialText`
 * and in which Enter selects the first choice. Resolves to `{ choice, inputText }`; `choice` is empty if the dialog
 * was canceled.
 */
export function showDialog({ title, text, choices, inputLabel, initialText = "" }) {
  const elements = cloneTemplate("prompt-dialog");
  const { dialog, input, buttons } = elements;
  dialog.ariaLabel = elements.title.textContent = title;
  elements.text.textContent = text;
  input.value = initialText;
  if (inputLabel) input.ariaLabel = input.placeholder = inputLabel;
  else input.remove();
  buttons.append(
    createElement("button", { type: "button", textContent: "Cancel", onclick: () => dialog.close() }),
    ...Object.entries(choices).map(([value, className]) =>
      createElement("button", { value, className, textContent: value }),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  input.select();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve({ choice: dialog.returnValue, inputText: input.value });
    };
  });
}
