// Marks a false detection: holds the live frame, and teaches the clicked instance as a negative view.

import { sendNodeRequest } from "./api.js";
import { showError, showNotification } from "./dialogs.js";
import { $ } from "./dom.js";
import { removeView } from "./library/actions.js";
import { getCurrentFrame, pauseStream, setPauseStatus } from "./live.js";
import { nodeState } from "./node-state.js";
import { registerShortcut } from "./shortcuts.js";

const canvas = $("camera");
let resolvePoint = null; // set while a click is awaited; null as its argument cancels

/** Starts to wait for a click on the live view, or cancels. Without this, a stray tap would change the library. */
export function toggleRejection() {
  if (resolvePoint) resolvePoint(null);
  else pauseStream("Click the false detection, or press Esc", (frame) => rejectDetection(frame).catch(showError));
}

async function rejectDetection({ key }) {
  const point = await waitForClick();
  if (!point) return;
  setPauseStatus("Teaching a negative view");
  const request = sendNodeRequest("POST", `frames/${key}/reject`, { json: point });
  const { name, view_id: viewId } = await nodeState.awaitChange(request);
  showNotification(`Added a negative view: that is not “${name}”.`, { onUndo: () => removeView(name, viewId) });
}

async function waitForClick() {
  Object.assign($("reject"), { ariaPressed: "true", disabled: false });
  const point = await new Promise((resolve) => (resolvePoint = resolve));
  resolvePoint = null;
  $("reject").ariaPressed = "false";
  return point;
}

canvas.onclick = ({ offsetX, offsetY }) => {
  // The image is centered in the canvas, by `object-fit: contain`.
  const { width, height, clientWidth, clientHeight } = canvas;
  const scale = Math.min(clientWidth / width, clientHeight / height);
  const x = 0.5 + (offsetX - clientWidth / 2) / (scale * width);
  const y = 0.5 + (offsetY - clientHeight / 2) / (scale * height);
  if (x >= 0 && x < 1 && y >= 0 && y < 1) resolvePoint?.({ x, y });
};
registerShortcut($("live"), "Escape", () => resolvePoint?.(null));
nodeState.addEventListener("status", () => getCurrentFrame() || resolvePoint?.(null)); // the stream has closed
