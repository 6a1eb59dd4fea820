// Imports .oiparts files, and resolves name conflicts.

import { ErrorCode } from "../api.js";
import { showDialog, showNotification } from "../dialogs.js";
import { formatCount } from "../dom.js";
import { nodeState } from "../node-state.js";
import { confirmReplacement, sendChange } from "./actions.js";

/** Stops at the first file that fails. */
export async function importObjects(files) {
  for (const file of files) await importObject(file, {});
}

async function importObject(file, query) {
  try {
    showNotification((await sendChange("POST", "objects/file", { file, query })).message);
  } catch (error) {
    if (error.code !== ErrorCode.NAME_TAKEN) {
      throw Object.assign(error, { message: `Not imported, ${file.name}: ${error.message}` });
    }
    const nextQuery = await resolveConflict(file, error.objectName);
    if (nextQuery) await importObject(file, nextQuery);
  }
}

/** Resolves to the query with which to retry, or to null if the user cancels. */
async function resolveConflict(file, takenName) {
  const existing = nodeState.findObject(takenName); // undefined if only the topic names are equal
  const { choice, inputText } = await showDialog({
    title: "That name is taken",
    text: existing
      ? `${file.name}: “${takenName}” is already taught, with ${formatCount(existing.views, "view")}.`
      : `${file.name}: “${takenName}” would share its topics with a taught object.`,
    inputLabel: "Another name",
    choices: { "Use this name": "", ...(existing && { "Add its views": "", Replace: "danger" }) },
  });
  if (!choice) return null;
  const name = inputText.trim() || takenName;
  const target = nodeState.findObject(name);
  if (!target || choice === "Use this name") return { name };
  if (choice === "Add its views") return { name, add: true };
  return (await confirmReplacement(target)) ? { name, replace: true } : null;
}
