// The live view: the overlay stream, the legend with track ids and confidences, and the diagnostics.

import { openWebSocket } from "./api.js";
import { $, capitalizeSentence, cloneTemplate, createElement, setText } from "./dom.js";
import { nodeState } from "./node-state.js";

const trackIdElements = new Map(); // by object name
const legendRows = new Map(); // by part id
let diagnosticRows = [];
let activeSocket = null;
let activeStreamId = ""; // the camera and topic of `activeSocket`
let currentFrame = null;
let pausePromise = null; // resolves when the stream resumes

// The stream

/** Returns the displayed frame's `{ key, parts }`, or null. */
export const getCurrentFrame = () => currentFrame;

/**
 * Keeps the current frame on display until `callback(frame)` resolves. `callback` must not reject.
 * Meanwhile `statusText` replaces the "Live" badge.
 */
export async function pauseStream(statusText, callback) {
  if (pausePromise || !currentFrame) return;
  const { promise, resolve } = Promise.withResolvers();
  pausePromise = promise;
  setPauseStatus(statusText);
  await callback(currentFrame);
  pausePromise = null;
  resolve();
  renderStreamStatus();
}

export function setPauseStatus(statusText) {
  setText($("pause-status"), statusText);
  renderStreamStatus();
}

/** Opens or closes the websocket. It is open only while the view is visible, so that the node can idle. */
export function updateStream() {
  renderCameraOptions();
  const report = getSelectedCameraReport();
  const isVisible = !$("live").hidden && !document.hidden;
  const streamId = report && isVisible ? `${report.camera} ${report.values.topic}` : "";
  if (streamId !== activeStreamId || activeSocket?.readyState === WebSocket.CLOSED) {
    activeSocket?.close();
    activeStreamId = streamId;
    currentFrame = null;
    activeSocket = streamId ? openStream(report.camera) : null;
  }
  renderStreamStatus();
}

/** The server responds to each "next" with two messages: a frame's metadata as JSON, then its JPEG. */
function openStream(camera) {
  const socket = openWebSocket("frames", { camera });
  let metadata;
  socket.onopen = () => socket.send("next");
  socket.onmessage = async ({ data }) => {
    if (typeof data === "string") {
      metadata = JSON.parse(data);
      return;
    }
    const bitmap = await createImageBitmap(data);
    await pausePromise;
    if (socket.readyState !== WebSocket.OPEN) return;
    Object.assign($("camera"), { width: bitmap.width, height: bitmap.height, hidden: false });
    $("camera").getContext("bitmaprenderer").transferFromImageBitmap(bitmap);
    currentFrame = metadata;
    renderStreamStatus();
    socket.send("next");
  };
  return socket;
}

function getSelectedCameraReport() {
  return nodeState.cameraReports.find(({ camera }) => camera === $("cameras").value);
}

function renderCameraOptions() {
  const select = $("cameras");
  const names = nodeState.cameraReports.map(({ camera }) => camera);
  const currentNames = [...select.options].map(({ value }) => value);
  select.hidden = names.length < 2;
  if (!names.length || JSON.stringify(names) === JSON.stringify(currentNames)) return;
  select.replaceChildren(...names.map((name) => new Option(name, name)));
}

function renderStreamStatus() {
  const report = getSelectedCameraReport();
  const [title, text] = getPlaceholderText(report) ?? ["", ""];
  $("placeholder").hidden = !title;
  setText($("placeholder-title"), title);
  setText($("placeholder-text"), capitalizeSentence(text));
  $("stream-statistics").hidden = Boolean(title || pausePromise);
  $("pause-status").hidden = !pausePromise;
  const hasRate = Number(report?.values.rate_hz) > 0;
  setText($("rate"), hasRate ? `${report.values.rate_hz} frames/s` : "");
  setText($("latency"), hasRate ? `${report.values.latency_ms} ms` : "");
  const canEditFrame = nodeState.isWritable && currentFrame && !pausePromise;
  for (const button of [$("freeze"), ...$("legend").querySelectorAll("button")]) button.disabled = !canEditFrame;
  $("reject").disabled = $("reject").ariaPressed === "false" && !(canEditFrame && currentFrame.parts.length);
  renderVisibleParts(title ? [] : currentFrame.parts);
}

/** Returns `[title, text]` that explain why there is no live image, or null if there is one. */
function getPlaceholderText(report) {
  if (!nodeState.isConnected) return ["The node cannot be reached", nodeState.error];
  if (pausePromise && currentFrame) return null;
  if (!report) return ["The node takes no frames", "It is not active. Activate it to see the camera."];
  const isStalled = report.level !== "ok" && Number(report.values.rate_hz) === 0;
  if (isStalled) return ["No image from the camera", report.message];
  return currentFrame ? null : ["Waiting for the camera", report.values.topic];
}

// The legend

/** An object's "Fix this frame" button calls `onFix(object)`. */
export function renderLegend(onFix) {
  trackIdElements.clear();
  legendRows.clear();
  $("legend").replaceChildren(
    ...nodeState.activeObjects.map((object) => {
      const { group, name, tracks, fixButton, parts } = cloneTemplate("legend-object");
      trackIdElements.set(object.name, tracks);
      name.textContent = object.name;
      fixButton.ariaLabel = `Fix this frame for ${object.name}`;
      fixButton.onclick = () => onFix(object);
      parts.append(...object.parts.map(createLegendRow));
      return group;
    }),
  );
  renderStreamStatus();
}

function createLegendRow({ id, name }) {
  const elements = cloneTemplate("legend-part");
  elements.name.textContent = name;
  elements.row.style.setProperty("--color", nodeState.palette[id]);
  legendRows.set(id, elements);
  return elements.row;
}

function renderVisibleParts(parts) {
  for (const [name, element] of trackIdElements) {
    const trackIds = parts.filter((part) => part.object === name && part.track_id).map((part) => part.track_id);
    setText(element, [...new Set(trackIds)].sort((a, b) => a - b).map((id) => `#${id}`).join(" "));
  }
  for (const [id, { row, score }] of legendRows) {
    const confidences = parts.filter((part) => part.id === id).map((part) => part.confidence);
    const percentage = `${Math.round(100 * Math.max(0, ...confidences))}%`;
    row.classList.toggle("detected", confidences.length > 0);
    row.style.setProperty("--score", percentage);
    setText(score, confidences.length ? percentage : "–");
  }
}

// The diagnostics

/** Shows the most severe level in the header, and each report with its values in the sidebar. */
export function renderDiagnostics() {
  const { reports } = nodeState;
  const worstLevel = ["error", "warning", "ok"].find((level) => reports.some((report) => report.level === level));
  $("node").dataset.level = worstLevel ?? "error";
  setText($("node"), nodeState.isConnected ? nodeState.node : "Not connected");

  if (diagnosticRows.length !== reports.length) {
    diagnosticRows = reports.map(() => cloneTemplate("report"));
    $("diagnostics").replaceChildren(...diagnosticRows.map(({ report }) => report));
  }
  reports.forEach(({ camera, level, message, values }, index) => {
    const elements = diagnosticRows[index];
    elements.report.dataset.level = level;
    setText(elements.name, camera === null ? "Model" : `Camera ${camera}`.trim());
    setText(elements.message, message);
    elements.values.replaceChildren(...Object.entries(values).flatMap(createValueRow));
  });
}

function createValueRow([key, value]) {
  if (!value) return [];
  return [createElement("dt", { textContent: key.replaceAll("_", " ") }), createElement("dd", { textContent: value })];
}

nodeState.addEventListener("status", updateStream);
document.addEventListener("visibilitychange", updateStream);
$("cameras").onchange = updateStream;
