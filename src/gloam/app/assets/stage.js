// Gradio runs this once, with the component's `element` and its `trigger`.
const stage = element.querySelector("#stage");
const [picker, title, status, progress, results] = ["input", ".name", ".status", "progress", ".results"].map(
  (selector) => stage.querySelector(selector),
);
const POLL_MS = 300;
let current = null; // { key, address, abort, stored }
let polls = 0; // only the latest goes on
let shownHtml = "";

async function call(own, method, tail = "", body = undefined) {
  const reply = await fetch(own.address + tail, { method, body, signal: own.abort.signal }).catch(() => {
    throw new Error(
      body
        ? `Cannot send ${body.name}. Choose a file, not a folder, and check that 'gloam app' still runs.`
        : "The app has stopped. Start 'gloam app' again, and reload this page.",
    );
  });
  if (!reply.ok) throw new Error((await reply.json().catch(() => ({}))).detail ?? reply.statusText);
  return reply.json();
}

function showState({ state, status: text, share = null, stale = false }) {
  stage.dataset.state = state;
  status.textContent = text;
  results.classList.toggle("stale", stale);
  if (share === null) progress.removeAttribute("value");
  else progress.value = share;
}

function showProblem(own, error) {
  if (own !== current) return;
  const message = Object.assign(document.createElement("p"), { className: "problem", role: "alert" });
  message.textContent = error.message;
  results.replaceChildren(message);
  shownHtml = "";
  showState({ state: "done", status: "No result" });
}

function remove() {
  if (current) {
    current.abort.abort();
    fetch(current.address, { method: "DELETE", keepalive: true }).catch(() => {});
  }
  [current, shownHtml] = [null, ""];
  results.replaceChildren();
  delete stage.dataset.clip;
  showState({ state: "empty", status: "" });
}

async function take(file) {
  if (!file) return;
  remove();
  const key = crypto.randomUUID();
  const own = (current = { key, address: `/uploads/${key}`, abort: new AbortController() });
  title.textContent = file.name;
  showState({ state: "working", status: "Reading" });
  stage.scrollIntoView({ block: "nearest" });
  try {
    const most = Number(stage.dataset.mostBytes);
    if (file.size > most) throw new Error(`${file.name} is over ${most / 1e6} MB. Use 'gloam detect' for it.`);
    await call(own, "PUT", `?name=${encodeURIComponent(file.name)}`, file);
    own.stored = true;
    trigger("upload");
  } catch (error) {
    showProblem(own, error);
  }
}

// Pictures are loaded before they are shown, so that nothing flickers, and a clip keeps its place.
async function prepared(html) {
  const holder = Object.assign(document.createElement("div"), { innerHTML: html });
  await Promise.allSettled([...holder.querySelectorAll("img")].map((image) => image.decode()));
  const [videos, before] = [holder.querySelectorAll("video"), results.querySelector("video")];
  for (const video of videos) {
    video.currentTime = before?.currentTime ?? 0;
    video.autoplay = !before?.paused;
    for (const other of videos) if (other !== video) follow(video, other);
  }
  return [...holder.children];
}

function follow(leader, video) {
  leader.addEventListener("play", () => video.play().catch(() => {}));
  leader.addEventListener("pause", () => video.pause());
  leader.addEventListener("seeking", () => {
    if (Math.abs(video.currentTime - leader.currentTime) > 0.05) video.currentTime = leader.currentTime;
  });
}

async function poll() {
  const [own, number] = [current, ++polls];
  const isLatest = () => own?.stored && own === current && number === polls;
  try {
    while (isLatest()) {
      const view = await call(own, "GET");
      const fresh = view.results !== shownHtml && (await prepared(view.results));
      if (!isLatest()) return;
      if (fresh) results.replaceChildren(...fresh);
      shownHtml = view.results;
      showState(view);
      if (view.state === "stoppable" || results.querySelector("video")) stage.dataset.clip = "";
      if (view.state === "done" || view.state === "stopped") return;
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  } catch (error) {
    showProblem(own, error);
  }
}

stage.addEventListener("click", ({ target }) => {
  const [action, own] = [target.closest("[data-action]")?.dataset.action, current];
  if (action === "choose") picker.click();
  else if (action === "remove") remove();
  else if (action) call(own, "POST", `/${action}`).then(poll, (error) => showProblem(own, error));
});
picker.addEventListener("change", () => {
  take(picker.files[0]);
  picker.value = ""; // so that the same file can be chosen again
});
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    event.preventDefault();
    stage.classList.toggle("dragging", kind === "dragover");
    if (kind === "drop") take(event.dataTransfer.files[0]);
  });
}
document.addEventListener("paste", (event) => take(event.clipboardData.files[0]));
window.addEventListener("pagehide", remove);
window.gloam = { key: () => (current?.stored ? current.key : ""), poll: () => void poll() };
