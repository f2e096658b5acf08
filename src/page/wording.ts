// Quantities, as a person reads them.

const SECONDS_IN_A_MONTH = 730 * 3600;

function whole(count: number): string {
  return Math.round(count).toLocaleString("en-US");
}

function rounded(amount: number): string {
  return amount.toLocaleString("en-US", { maximumSignificantDigits: amount < 10 ? 2 : 3 });
}

function counted(count: number, one: string, many = `${one}s`): string {
  return `${whole(count)} ${count === 1 ? one : many}`;
}

function timeText(milliseconds: number): string {
  return milliseconds < 999.5 ? `${rounded(milliseconds)} ms` : `${rounded(milliseconds / 1000)} s`;
}

function bytesText(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${rounded(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// A workload's own price list has no known currency.
function priceText(plan: Plan, perSecond: number): string {
  const amount = perSecond * SECONDS_IN_A_MONTH;
  const currency = plan.cost_model === "custom" ? "" : "$";
  if (amount > 0 && amount < 0.0001) return `under ${currency}0.0001`;
  return currency + (amount >= 0.1 && amount < 100 ? amount.toFixed(2) : rounded(amount));
}

// The plan names each metric among its labels, which is not how people write it.
function readable(expression: string): string {
  return expression.replace(/\{__name__="([\w:]+)"(?:\}|(,) ?)/g, (_, name, more) => (more ? `${name}{` : name));
}

// On one line, a comment would hide the query that follows it.
function withoutComments(query: string): string {
  return query.replace(/("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`)|^[ \t]*(?:#|-- ).*\n/gm, "$1");
}

// Of a duration such as 1m30s, or of a number of seconds.
function secondsIn(span: string | null): number {
  const units: Record<string, number> = { ms: 0.001, "": 1, s: 1, m: 60, h: 3600, d: 86400, w: 604800, y: 31536000 };
  const parts = [...(span ?? "").matchAll(/([\d.]+)(ms|[smhdwy]|)/g)];
  return sum(parts, ([, count, unit]) => Number(count) * units[unit!]!);
}

function sum<Item>(items: Item[], amount: (item: Item) => number): number {
  return items.reduce((total, item) => total + amount(item), 0);
}
