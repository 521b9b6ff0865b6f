// Each function takes data and returns the nodes of one part of the page.
import { clock, compact, count, duration, el, faint, plural, table } from "./dom.js";

/** A run with no worker is going nowhere, and one with alerts has gone wrong. Neither may look healthy. */
export function state({ status, workers, has_alerts }) {
  if (status === "running" && !workers.length) return "idle";
  return has_alerts && ["running", "finished"].includes(status) ? `${status}.bad` : status;
}

const label = (state) => (state === "idle" ? "no workers" : state.replace(".bad", " with problems"));

export const title = ({ id, state }) => [id, el(`span.pill.${state}`, {}, label(state))];

/** What to do next, unless the run is simply going on. */
export function advice({ status, workers, stats, why_no_items, has_alerts }) {
  const again = "Run its command again, and it goes on where it left off.";
  if (status === "finished") {
    return stats.fatal
      ? "To fetch what is missing, mend the cause, press Retry under Failures, and run its command again."
      : `${why_no_items && !has_alerts ? `No item came out: ${why_no_items}` : "The run is over."} Run its command again to begin a new one.`;
  }
  if (status === "stopped") return `The run was stopped. ${again}`;
  if (status === "paused") return `Nothing is fetched until you press Resume${workers.length ? "" : " and run its command again"}.`;
  return workers.length ? "" : `No worker is on this run, so nothing is fetched. ${again}`;
}

const MOST_ALERTS = 5;
export const alerts = (texts) => [
  ...texts.slice(0, MOST_ALERTS).map((text) => el("p.banner", {}, text)),
  texts.length > MOST_ALERTS && el("details", {}, el("summary", {}, `${texts.length - MOST_ALERTS} more`),
    texts.slice(MOST_ALERTS).map((text) => el("p.banner", {}, text))),
];

export const spiders = ({ rows, chosen }) =>
  rows.map((row) =>
    el("a", {
      href: `#${new URLSearchParams({ spider: row.spider_id })}`,
      name: row.spider_id,
      title: label(state(row)),
      ariaCurrent: row.spider_id === chosen ? "page" : null,
    }, el(`i.dot.${state(row)}`, {}), el("span", {}, row.spider_id), el("small", {}, row.pages === undefined ? "damaged" : compact(row.pages))));

/** Only what the tiles show, so that they are not redrawn for anything else. */
export function totals({ stats: { done, retried, duplicate, items, failed, fatal }, waiting, delayed, leased, unexported, seeded }) {
  return { stats: { done, retried, duplicate, items, failed, fatal }, waiting, delayed, leased, unexported, seeded };
}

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
      [row.host, (row.sick || row.given_up) && el("span.pill.bad", {}, row.given_up ? "given up" : "sick")],
      count(row.active),
      row.delay ? duration(row.delay) : "none",
      [row.why, row.next_in > row.delay + 1 && el("small.faint", {}, ` next in ${duration(Math.round(row.next_in))}`)],
    ]))
    : faint("No host has been asked yet.");

export const workers = (ids) =>
  ids.length
    ? table(["Machine", "Process#"], ids.map((id) => id.split(":").slice(0, 2)))
    : faint("No worker is on this run.");

/** Never 100% or 0% unless it is exactly that. */
const percent = (rate) =>
  rate == null ? "–" : `${rate === 0 || rate === 1 ? rate * 100 : Math.min(Math.max(rate * 100, 0.1), 99.9).toFixed(1)}%`;
const share = (hits, misses) => (hits + misses ? hits / (hits + misses) : null);
const bar = (rate, bad) => el(`span.bar.${bad ? "bad" : ""}`, {}, el("progress", { value: rate ?? 0 }), percent(rate));
const sample = (row) => el("span.url.faint", { title: row.samples[0] ?? "" }, row.samples[0] ?? "");

export function health({ fields, selectors }) {
  if (!fields.length) return faint("No item has been measured yet.");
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
  return el("div.scrolls", {},
    table(["Field", "Filled", "Last run#", "Minimum#", "Missing on"], fieldRows),
    selectors.length > 0 && table(["Selector", "Matched", "Last run#", "Misses#", "Missed on"], selectorRows));
}

export function items({ rows, any }) {
  if (!rows.length) return faint(any ? "None of this run's items has been kept to show." : "No item has come out yet.");
  const names = [...new Set(rows.flat().map(([name]) => name))];
  const cells = (row) => names.map((name) => el("span.value", {}, new Map(row).get(name) ?? ""));
  return table(names.map((name) => `${name} `), rows.map(cells));
}

export const about = ({ run_id, started, workers, outputs }) =>
  [`Run ${run_id}`, `began ${clock(started, true)}`, plural(workers.length, "worker"), ...outputs].join(" · ");
