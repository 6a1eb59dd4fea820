// The confirmation before a view is taught, and the notification after it.

import { showDialog, showNotification } from "../dialogs.js";
import { quoteNames } from "../dom.js";
import { restoreObject } from "../library/actions.js";

const ADD_CHOICE = "Add as a new part";

/**
 * Asks about each of `partNames` that `object` does not have, because a misspelled name would split a part in two.
 * Resolves to the corrected names, or to null if the user cancels.
 */
export async function confirmNewParts(object, partNames) {
  const knownNames = object.parts.map(({ name }) => name);
  const names = partNames.map((name) => name.trim().normalize());
  for (const [index, name] of names.entries()) {
    if (knownNames.includes(name)) continue;
    const unusedNames = knownNames.filter((knownName) => !names.includes(knownName));
    const namesByChoice = new Map(unusedNames.map((unusedName) => [`Use “${unusedName}”`, unusedName]));
    const { choice } = await showDialog({
      title: `“${object.name}” has no part “${name}”`,
      text: `Its parts are ${quoteNames(knownNames)}. A second name for one of them would split that part in two.`,
      choices: Object.fromEntries([...namesByChoice.keys(), ADD_CHOICE].map((text) => [text, ""])),
    });
    if (!choice) return null;
    names[index] = namesByChoice.get(choice) ?? name;
  }
  return names;
}

/** Takes a teach request and its response. */
export function showTeachResult({ name, add, replace }, { new_parts: newParts, missed_parts: missedParts }) {
  const sentences = [`${add ? "Added a view to" : "Taught"} “${name}”.`];
  if (newParts.length) sentences.push(`New parts: ${quoteNames(newParts)}.`);
  if (missedParts.length) {
    sentences.push(`Too small or too indistinct to be found again: ${quoteNames(missedParts)}. Add a closer view.`);
  }
  showNotification(sentences.join(" "), {
    level: missedParts.length ? "warning" : "ok",
    onUndo: replace ? () => restoreObject(name) : undefined,
  });
}
