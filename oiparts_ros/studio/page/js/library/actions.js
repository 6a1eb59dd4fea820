// The changes to the library, with their confirmations. Each resolves once `nodeState` has the change.

import { ErrorCode, sendNodeRequest } from "../api.js";
import { showDialog, showNotification } from "../dialogs.js";
import { formatCount } from "../dom.js";
import { nodeState } from "../node-state.js";

export const sendChange = (...request) => nodeState.awaitChange(sendNodeRequest(...request));

/** Resolves to whether the user agrees to discard the views of `object`. */
export async function confirmReplacement({ name, views }) {
  const { choice } = await showDialog({
    title: `Replace “${name}”?`,
    text: `“${name}” loses its ${formatCount(views, "view")}. Restore undoes this.`,
    choices: { [`Replace “${name}”`]: "danger" },
  });
  return Boolean(choice);
}

export async function deleteObject({ name, views }) {
  const { choice } = await showDialog({
    title: `Delete “${name}”?`,
    text: `The robot forgets it and its ${formatCount(views, "view")}. Restore undoes this.`,
    choices: { Delete: "danger" },
  });
  if (!choice) return;
  await sendChange("DELETE", "objects", { query: { name } });
  showNotification(`Deleted “${name}”`, { onUndo: () => restoreObject(name) });
}

export async function restoreObject(name) {
  await sendChange("POST", "objects/restore", { query: { name } });
  showNotification(`Restored “${name}”`);
}

export function removeView(name, viewId) {
  return sendChange("DELETE", "objects/views", { query: { name, view_id: viewId } });
}

/** Asks for a new name for the object `name` or for its `part`, until one is free or the user cancels. */
export async function promptAndRename(name, part = "") {
  let dialog = { title: `Rename “${part || name}”`, initialText: part || name };
  while (true) {
    const { choice, inputText } = await showDialog({
      ...dialog,
      text: "Part ids stay the same. Mask topics take the new name.",
      inputLabel: "New name",
      choices: { Rename: "primary" },
    });
    if (!choice) return;
    try {
      return await sendChange("POST", "objects/rename", { query: { name, part, new_name: inputText } });
    } catch (error) {
      if (error.code !== ErrorCode.NAME_TAKEN) throw error;
      dialog = { title: `The name “${inputText}” is taken`, initialText: inputText };
    }
  }
}
