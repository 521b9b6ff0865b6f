// Asks the server once a second, and hands the answers to the sections.
import { byId, el, forgetDrawn, plural, show } from "./dom.js";
import { plot, points } from "./plot.js";
import * as sections from "./sections.js";

const POLL_MS = 1000, FAILURES_POLL_MS = 5000;
let spider = null, kind = "", round = 0, timer;
let failuresSeen = {};
const opened = new Set();

async function ask(path, parameters = {}, method = "GET") {
  const token = sessionStorage.getItem("token");
  const headers = { "X-Fetchman2": "1", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`api/${path}?${new URLSearchParams(parameters)}`, { method, headers })
    .catch(() => { throw new Error("The dashboard's server does not answer. These figures are old."); });
  byId("login").hidden = response.status !== 401;
  const answer = await response.json();
  if (!response.ok) throw new Error(response.status !== 401 ? answer.error : token ? "That is not the token." : "");
  return answer;
}

function say(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: !text });
}

/** For a click: its error is shown, and its effect is fetched at once. */
async function act(action) {
  try {
    say("said", await action());
  } catch (error) {
    say("said", error.message);
  }
  failuresSeen = {};
  refresh();
}

const retry = () => act(async () => `Queued ${plural(await ask("retry", { spider, kind }, "POST"), "request")} again.`);
const choose = (chosen) => act(() => { kind = chosen; });
const showPage = (failure) => act(async () => {
  byId("saved-source").textContent = await ask("page", { spider, key: failure.key });
  byId("saved-url").textContent = failure.url;
  byId("saved").showModal();
});

function actionButton(status) {
  const [label, path] = { running: ["Pause", "pause"], paused: ["Resume", "resume"] }[status] ?? [];
  return label && el("button.primary", { name: "status", onclick: () => act(() => ask(path, { spider }, "POST")) }, label);
}

/** The samples, with the run's beginning and its present added. */
function timeline({ history, started, now, stats, waiting, workers }) {
  const end = workers.length ? now : (history.at(-1)?.time ?? started) + 1;
  const latest = { time: end, pages: stats.done ?? 0, items: stats.items ?? 0, waiting };
  const first = history[0]?.pages ? [] : [{ time: Math.min(started, end - 1), pages: 0, items: 0, waiting: 0 }];
  // A sample within the last second would make the newest rate jump about.
  return [...first, ...history.filter(({ time }) => time > started && time <= end - 1), latest];
}

function draw(run) {
  byId("run").textContent = sections.about(run);
  show("name", { id: run.spider_id, state: sections.state(run) }, sections.title);
  show("actions", run.status, actionButton);
  show("tiles", run, sections.tiles);
  const history = timeline(run), span = Number(byId("span").value);
  for (const [name, title] of [["pages", "Pages a second"], ["items", "Items a second"], ["waiting", "Queue depth"]]) {
    // It holds still under a mouse. After a tap, :hover would stay on for good.
    if (matchMedia("(hover)").matches && byId(`plot-${name}`).querySelector("svg:hover")) continue;
    show(`plot-${name}`, { title, series: points(history, name, span, name !== "waiting") }, plot);
  }
  for (const part of ["hosts", "workers", "health", "items"]) show(part, run[part], sections[part]);
}

/** The list is costly to read, so it is asked for only when the counts have moved. */
async function drawFailures(run, isCurrent) {
  const counts = Object.entries(run.stats).filter(([name]) => name.startsWith("failed/"))
    .map(([name, number]) => [name.slice("failed/".length), number]);
  if (!run.stats[`failed/${kind}`]) kind = "";
  show("kinds", { counts, chosen: kind }, (data) => sections.kinds(data, choose, retry));
  const total = run.stats[kind ? `failed/${kind}` : "failed"] ?? 0;
  const mark = JSON.stringify([run.run_id, kind, counts]);
  const isHeavy = total > 100 && Date.now() - failuresSeen.at < FAILURES_POLL_MS;
  if (mark === failuresSeen.mark || isHeavy) return;
  const rows = total ? await ask("failures", { spider, kind }) : [];
  if (!isCurrent()) return;
  failuresSeen = { mark, at: Date.now() };
  show("failures", { rows, total }, (data) => sections.failures(data, opened, showPage));
}

async function load(isCurrent) {
  const { location: where, spiders: rows } = await ask("spiders");
  if (!isCurrent()) return;
  const ids = rows.map((row) => row.spider_id);
  const chosen = [new URLSearchParams(location.hash.slice(1)).get("spider"), spider].find((id) => ids.includes(id)) ?? ids[0];
  if (chosen !== spider) {
    [spider, kind, failuresSeen] = [chosen, "", {}];
    say("said", "");
    forgetDrawn();
  }
  byId("location").textContent = where;
  byId("empty").hidden = rows.length > 0;
  byId("spider").hidden ||= !spider;
  show("spiders", { rows, chosen }, sections.spiders);
  if (!spider) return;
  const run = await ask("spider", { spider });
  if (!isCurrent()) return;
  document.title = `${spider} · fetchman2`;
  draw(run);
  byId("spider").hidden = false;
  await drawFailures(run, isCurrent);
}

async function refresh() {
  const mine = ++round, isCurrent = () => mine === round;
  clearTimeout(timer);
  try {
    if (!document.hidden) await load(isCurrent);
    say("trouble", "");
  } catch (error) {
    say("trouble", error.message);
  }
  if (isCurrent()) timer = setTimeout(refresh, POLL_MS);
}

function useToken(token) {
  if (token) sessionStorage.setItem("token", token.trim());
  refresh();
}

function readAddress() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) history.replaceState(null, "", location.pathname);
  useToken(token);
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  useToken(event.target.token.value);
};
byId("close").onclick = () => byId("saved").close();
byId("span").onchange = document.onvisibilitychange = refresh;
window.onhashchange = readAddress;
readAddress();
