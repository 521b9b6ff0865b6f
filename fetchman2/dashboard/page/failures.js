// The list of failures. It follows the run until someone reads it, and then it holds still.
import { byId, clock, count, el, faint, hasSelection, show } from "./dom.js";
import { ask } from "./server.js";

const TYPING_MS = 250;
const REST = 10; // A long list is costly to read, so the server rests this many times as long.

/** For one spider. `actions` has retry(kind), showPage(failure) and complain(text). */
export function failureList(spider, actions) {
  const list = byId("failures"), box = byId("search");
  let kind = "", places = [""], counts = [], runId;
  let shown = {}, round = 0, isClosed = false, typing;
  const mark = () => JSON.stringify([runId, counts.filter(([name]) => !kind || name === kind)]);
  const isBeingRead = () =>
    places.length > 1 || list.querySelector("details[open]") || hasSelection(list) ||
    (matchMedia("(hover)").matches && list.matches(":hover"));

  async function load() {
    const mine = ++round, asked = mark();
    shown.restsUntil = Infinity;
    try {
      const page = await ask("failures", { spider, kind, search: box.value, after: places.at(-1) });
      if (mine !== round || isClosed) return;
      if (shown.isAutomatic && isBeingRead()) return void (shown.restsUntil = 0);
      shown = { mark: asked, restsUntil: Date.now() + REST * page.seconds * 1000 };
      list.replaceChildren(...page.rows.map((row) => entry(row, actions.showPage)));
      if (!page.rows.length && counts.length) list.append(faint("No failure matches."));
      list.scrollTop = 0;
      show("pager", { ...page, rows: page.rows.length, depth: places.length }, pager);
    } catch (error) {
      if (mine !== round || isClosed) return;
      if (!shown.isAutomatic) actions.complain(`The failures could not be listed. ${error.message}`);
      shown = {};
    }
    drawControls();
  }

  /** For what the reader asks for, which is shown at once. */
  function turn(change) {
    change();
    shown = {};
    drawControls();
    return load();
  }
  const fromTheTop = () => turn(() => { places = [""]; });
  const choose = (chosen) => turn(() => { [kind, places] = [chosen, [""]]; });
  const retry = async () => (await actions.retry(kind)) && fromTheTop();
  const pager = ({ rows, before, matching, next, depth, is_cut, searched }) =>
    matching > 0 && [
      faint(`${rows ? `${count(before + 1)}–${count(before + rows)}` : "None"} of ${count(matching)}` +
        (is_cut ? `, among the first ${count(searched)}. The command “fetchman2 failed” lists them all.` : "")),
      el("button.end", { name: "previous", disabled: depth === 1, onclick: () => turn(() => places.splice(Math.max(depth - 1, 1))) }, "Previous"),
      el("button", { name: "next", disabled: !next, onclick: () => turn(() => { places[depth] = next; }) }, "Next"),
    ];

  function drawControls() {
    show("kinds", { counts, chosen: kind }, (data) => kinds(data, choose, retry));
    byId("finding").hidden = !counts.length;
    const isResting = Date.now() < shown.restsUntil && shown.restsUntil !== Infinity;
    const isBehind = shown.mark && shown.mark !== mark() && (isResting || isBeingRead());
    byId("latest").style.visibility = isBehind ? "visible" : "hidden";
  }

  list.replaceChildren();
  show("pager", null, () => []);
  box.value = "";
  box.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(fromTheTop, TYPING_MS);
  };
  byId("latest").onclick = fromTheTop;

  return {
    follow({ run_id, stats }) {
      const isGone = counts.length > 0 && (run_id !== runId || !stats[kind ? `failed/${kind}` : "failed"]);
      runId = run_id;
      counts = Object.entries(stats).filter(([name, number]) => name.startsWith("failed/") && number)
        .map(([name, number]) => [name.slice("failed/".length), number]);
      if (isGone) choose(""); // Then even a list that is being read has to go.
      if (shown.mark !== mark() && !(Date.now() < shown.restsUntil) && !isBeingRead()) {
        shown.isAutomatic = true;
        load();
      }
      drawControls();
    },
    close() {
      isClosed = true;
      clearTimeout(typing);
    },
  };
}

function kinds({ counts, chosen }, choose, retry) {
  if (!counts.length) return faint("Nothing has failed.");
  const total = counts.reduce((sum, [, number]) => sum + number, 0);
  const chip = ([kind, number]) =>
    el("button.chip", { name: `kind ${kind}`, ariaPressed: String(kind === chosen), onclick: () => choose(kind) },
      kind || "all", el("b", {}, count(number)));
  return [
    ...[["", total], ...counts].map(chip),
    el("button.end", { name: "retry", onclick: retry }, chosen ? `Retry ${chosen}` : "Retry all"),
  ];
}

const entry = (row, showPage) =>
  el("details", {},
    el("summary", {},
      el(`span.pill.${row.fatal ? "bad" : ""}`, {}, row.kind),
      el("span.url", { title: row.label }, row.method === "GET" ? row.label : `${row.method} ${row.label}`),
      el("span.cause.faint", {}, row.cause),
      el("time.faint", {}, clock(row.at))),
    el("pre", {}, `${row.method} ${row.url}\n\n${row.traceback || row.cause}`),
    row.has_page && el("button", { onclick: () => showPage(row) }, `Saved page (HTTP ${row.status})`));
