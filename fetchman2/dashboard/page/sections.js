// Each function takes data and returns the nodes of one part of the page.
import { clock, compact, count, duration, el, faint, plural, table } from "./dom.js";

/** A run that is "running" with no worker is going nowhere, and must not look healthy. */
export const state = ({ status, workers }) => (status === "running" && !workers.length ? "idle" : status);

export const title = ({ id, state }) => [id, el(`span.pill.${state}`, {}, state === "idle" ? "no workers" : state)];

export const spiders = ({ rows, chosen }) =>
  rows.map((row) =>
    el("a", {
      href: `#${new URLSearchParams({ spider: row.spider_id })}`,
      name: row.spider_id,
      title: state(row),
      ariaCurrent: row.spider_id === chosen ? "page" : null,
    }, el(`i.dot.${state(row)}`, {}), el("span", {}, row.spider_id), el("small", {}, compact(row.pages))));

export function tiles({ stats, waiting, delayed, leased, unexported, seeded }) {
  const tile = (name, value, note, bad = false) =>
    el(`div.card.${bad ? "bad" : ""}`, {}, el("dt", {}, name), el("dd", {}, count(value)), el("dd.faint", {}, note));
  return [
    tile("Pages", stats.done, `${count(stats.retried)} retried, ${count(stats.duplicate)} duplicate`),
    tile("Items", stats.items, `${count(unexported)} not yet written`),
    tile("Waiting", waiting, `${count(delayed)} delayed, ${count(leased)} in hand${seeded ? "" : ", seeding"}`),
    tile("Failed", stats.failed, `${count(stats.fatal)} leave it incomplete`, stats.fatal > 0),
  ];
}

export const hosts = (rows) =>
  rows.length
    ? table(["Host", "Active#", "Delay#", "Why"], rows.map((row) => [
      row.host,
      count(row.active),
      row.delay ? duration(row.delay) : "none",
      [row.why, row.next_in > row.delay + 1 && el("small.faint", {}, ` next in ${duration(Math.round(row.next_in))}`)],
    ]))
    : faint("No host has been asked yet.");

export const workers = (ids) =>
  ids.length
    ? table(["Machine", "Process#"], ids.map((id) => id.split(":").slice(0, 2)))
    : faint("No worker is on this run.");

export function kinds({ counts, chosen }, choose, retry) {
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

export function failures({ rows, total }, opened, showPage) {
  const entry = (row) =>
    el("details", {
      open: opened.has(row.key),
      ontoggle: ({ target }) => opened[target.open ? "add" : "delete"](row.key),
    },
    el("summary", {},
      el(`span.pill.${row.fatal ? "bad" : ""}`, {}, row.kind),
      el("span.url", {}, row.method === "GET" ? row.url : `${row.method} ${row.url}`),
      el("span.cause.faint", {}, row.cause),
      el("time.faint", {}, clock(row.at))),
    el("pre", {}, `${row.method} ${row.url}\n\n${row.traceback || row.cause}`),
    row.has_page && el("button", { onclick: () => showPage(row) }, `Saved page (HTTP ${row.status})`));
  const more = `${count(rows.length)} of ${count(total)} shown. The command “fetchman2 failed” lists them all.`;
  return [...rows.map(entry), rows.length < total && faint(more)];
}

/** Never 100% or 0% unless it is exactly that. */
const percent = (rate) =>
  rate == null ? "–" : `${rate === 0 || rate === 1 ? rate * 100 : Math.min(Math.max(rate * 100, 0.1), 99.9).toFixed(1)}%`;
const share = (hits, misses) => (hits + misses ? hits / (hits + misses) : null);
const bar = (rate, bad) => el(`span.bar.${bad ? "bad" : ""}`, {}, el("progress", { value: rate ?? 0 }), percent(rate));
const sample = (row) => el("span.url.faint", { title: row.samples[0] ?? "" }, row.samples[0] ?? "");

export function health({ breaches, fields, selectors }) {
  if (!fields.length && !breaches.length) return faint("No item has been measured yet.");
  const manyKinds = new Set(fields.map((row) => row.kind)).size > 1;
  const fieldRows = fields.map((row) => [
    manyKinds ? `${row.kind}.${row.field}` : row.field,
    bar(row.rate, row.breached), percent(row.previous_rate), percent(row.minimum), sample(row),
  ]);
  const selectorRows = selectors.map((row) => [
    [el("span.faint", {}, `${row.field} `), el("code", {}, row.selector), row.dead && el("span.pill.bad", {}, "dead")],
    bar(share(row.hits, row.misses), row.dead),
    percent(share(row.previous_hits, row.previous_misses)), count(row.misses), sample(row),
  ]);
  return [
    ...breaches.map((text) => el("p.banner", {}, text)),
    el("div.scrolls", {},
      table(["Field", "Filled", "Last run#", "Minimum#", "Missing on"], fieldRows),
      selectors.length > 0 && table(["Selector", "Matched", "Last run#", "Misses#", "Missed on"], selectorRows)),
  ];
}

export function items(rows) {
  if (!rows.length) return faint("No item has come out yet.");
  const names = [...new Set(rows.flat().map(([name]) => name))];
  const cells = (row) => names.map((name) => el("span.value", {}, new Map(row).get(name) ?? ""));
  return table(names.map((name) => `${name} `), rows.map(cells));
}

export const about = ({ run_id, started, workers, outputs }) =>
  [`Run ${run_id}`, `began ${clock(started, true)}`, plural(workers.length, "worker"), ...outputs].join(" · ");
