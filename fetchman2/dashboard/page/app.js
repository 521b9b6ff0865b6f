// Asks the server once a second, and hands the answers to the sections.
import { byId, clock, el, forgetDrawn, plural, show } from "./dom.js";
import { failureList } from "./failures.js";
import { plots } from "./plot.js";
import * as sections from "./sections.js";
import { ask, keepToken, token } from "./server.js";

const POLL_MS = 1000, OLD_AFTER_MS = 5000, SAID_MS = 10_000;
let spider = null, failures, round = 0, polling, saying;
let heardAt = null, trouble = ""; // When the figures on screen came, and why no newer ones do.

function say(id, text) {
  if (byId(id).textContent !== text) Object.assign(byId(id), { textContent: text, hidden: !text });
}

/** What came of a click. It goes by itself. */
function tell(text, isBad = true) {
  say("said", text);
  byId("said").classList.toggle("calm", !isBad);
  clearTimeout(saying);
  saying = setTimeout(() => say("said", ""), SAID_MS);
}

/** `verb` and `fact` name the action, and `done` words its answer. Returns whether it was done. */
async function act(path, parameters, { verb, fact, done }) {
  tell(`Asking to ${verb}…`, false);
  clearTimeout(saying);
  try {
    tell(done(await ask(path, parameters, "POST")), false);
    return true;
  } catch (error) {
    // With no answer of the dashboard's own, the request may still have reached it.
    tell(`${error.status ? `Could not ${verb}.` : `It is not known whether ${fact}.`} ${error.message}`);
    return false;
  } finally {
    refresh();
  }
}

// Each button is made for one spider, and so can act on no other.
function actionButton({ id, status }) {
  const [label, verb] = { running: ["Pause", "pause"], paused: ["Resume", "resume"] }[status] ?? [];
  const wording = { verb: `${verb} ${id}`, fact: `${id} was ${verb}d`, done: () => `${label}d ${id}.` };
  return label && el("button.primary", { name: "status", onclick: () => act(verb, { spider: id }, wording) }, label);
}

const failureActions = (id) => ({
  complain: tell,
  retry: (kind) => act("retry", { spider: id, kind }, {
    verb: `retry the failures of ${id}`,
    fact: `the failures of ${id} were queued again`,
    done: (number) => `Queued ${plural(number, "request")} again.`,
  }),
  async showPage({ key, label }) {
    try {
      byId("saved-source").textContent = await ask("page", { spider: id, key });
      byId("saved-url").textContent = label;
      byId("saved").showModal();
    } catch (error) {
      tell(`Could not show the page. ${error.message}`);
    }
  },
});

function draw(run) {
  show("run", sections.about(run), (text) => text);
  show("name", { id: run.spider_id, state: sections.state(run) }, sections.title);
  show("actions", { id: run.spider_id, status: run.status }, actionButton);
  show("advice", sections.advice(run), (text) => text && el("p.banner.calm", {}, text));
  show("tiles", sections.totals(run), sections.tiles);
  plots(run, Number(byId("span").value));
  for (const part of ["alerts", "hosts", "workers", "health"]) show(part, run[part], sections[part]);
  show("items", { rows: run.items, any: run.stats.items > 0 }, sections.items);
  failures.follow(run);
}

/** One of the page's views, or none while a spider is loading. */
function reveal(view) {
  for (const id of ["login", "empty", "absent", "spider"]) byId(id).hidden = id !== view;
  if (view !== "spider") heardAt = null;
}

function choose(id) {
  if (id === spider) return;
  spider = id;
  document.title = id ? `${id} · fetchman2` : "fetchman2";
  reveal(null);
  byId("saved").close();
  forgetDrawn();
  failures?.close();
  failures = failureList(id, failureActions(id));
}

function nameInAddress(id) {
  history.replaceState(null, "", id ? `#${new URLSearchParams({ spider: id })}` : location.pathname);
  choose(id);
}

async function load(isCurrent) {
  const { location: where, spiders: rows } = await ask("spiders");
  if (!isCurrent()) return;
  if (!spider && rows.length) nameInAddress(rows[0].spider_id);
  say("location", where);
  show("spiders", { rows, chosen: spider }, sections.spiders);
  if (!spider) return reveal("empty");
  try {
    const run = await ask("spider", { spider });
    if (!isCurrent()) return;
    draw(run);
    reveal("spider");
    heardAt = Date.now();
  } catch (error) {
    const isItsOwn = error.status === 400 || rows.some((row) => row.spider_id === spider && row.status === "unreadable");
    if (!isItsOwn) throw error;
    if (!isCurrent()) return;
    say("absent-title", `${spider} cannot be shown`);
    say("absent-cause", error.message);
    reveal("absent");
  }
}

async function refresh() {
  const mine = ++round, isCurrent = () => mine === round;
  clearTimeout(polling);
  if (document.hidden) return;
  const problem = await load(isCurrent).catch((error) => error);
  if (!isCurrent()) return;
  trouble = problem?.message ?? "";
  if (problem?.status === 401) {
    reveal("login");
    trouble = token() ? "That is not the token, or no longer is." : "";
  }
  markAge();
  polling = setTimeout(refresh, POLL_MS);
}

/** It runs on a timer of its own, since a server that hangs gives no error to act on. */
function markAge() {
  const age = heardAt ? Date.now() - heardAt : 0;
  const isOld = heardAt !== null && (trouble !== "" || age > OLD_AFTER_MS);
  document.body.classList.toggle("old", isOld);
  if (isOld) show("name", { id: spider, state: "unknown" }, sections.title);
  const since = isOld ? `These figures are old: they are from ${clock(heardAt / 1000)}.` : "";
  say("trouble", `${trouble || (isOld ? "The dashboard's server is not answering." : "")} ${since}`.trim());
  byId("held").hidden = !document.querySelector("#spider:not([hidden]) .held, aside .held");
}

function readAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  if (address.has("token")) keepToken(address.get("token"));
  nameInAddress(address.get("spider") || null); // Without the token, so the address can be shared.
  refresh();
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  keepToken(event.target.token.value);
  refresh();
};
byId("close").onclick = () => byId("saved").close();
byId("span").onchange = document.onvisibilitychange = refresh;
window.onhashchange = readAddress;
setInterval(markAge, POLL_MS);
readAddress();
