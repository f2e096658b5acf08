// The box that asks one query of precis and of the raw engine.

const SHOWN_RESULT_ROWS = 10;
const POINTS_IN_A_RANGE = 240;
// Sums in another order differ in their last bits.
const ROUNDING = 1e-9;

interface Trial {
  milliseconds: number;
  headers: Headers;
  error?: string;
  columns: string[];
  rows: string[][];
  // All of the answer, by series or by row, to compare.
  values: string[][];
}

interface Series {
  metric: Record<string, string>;
  value?: [number, string];
  values?: [number, string][];
  histogram?: unknown;
  histograms?: unknown;
}

type Table = Pick<Trial, "columns" | "rows" | "values">;

function seriesTable(data: { resultType: string; result: unknown }): Table {
  const isSingle = data.resultType === "scalar" || data.resultType === "string";
  const all = (isSingle ? [{ metric: {}, value: data.result }] : data.result) as Series[];
  const nameOf = ({ metric: { __name__ = "", ...labels } }: Series) =>
    `${__name__}{${Object.entries(labels)
      .sort()
      .map(([name, value]) => `${name}=${JSON.stringify(value)}`)
      .join(", ")}}`;
  const pointsOf = (series: Series) => series.values ?? (series.value ? [series.value] : []);
  const histogramsOf = (series: Series) => JSON.stringify(series.histograms ?? series.histogram ?? null);
  return {
    columns: ["series", "points", "last value"],
    rows: all.map((series) => [
      nameOf(series),
      String(pointsOf(series).length),
      pointsOf(series).at(-1)?.[1] ?? "histogram",
    ]),
    values: all.map((series) => [
      nameOf(series),
      histogramsOf(series),
      ...pointsOf(series).flatMap(([time, value]) => [`@${time}`, value]),
    ]),
  };
}

function sqlTable(reply: { columns: { name: string }[]; rows: unknown[][] }): Table {
  const cell = (value: unknown) =>
    value === null ? "NULL" : typeof value === "object" ? JSON.stringify(value) : String(value);
  const rows = reply.rows.map((row) => row.map(cell));
  return { columns: reply.columns.map((column) => column.name), rows, values: rows };
}

// A BIGINT has more digits than a number keeps.
function keepingDigits(_: string, value: unknown, context?: { source?: string }): unknown {
  return typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER ? (context?.source ?? value) : value;
}

function isFraction(text: string): boolean {
  return /^-?\d+(\.\d+|(\.\d+)?e[-+]?\d+)$/.test(text);
}

function agree(one: Trial, other: Trial): boolean {
  const place = (row: string[]) =>
    JSON.stringify(row.map((text) => (isFraction(text) ? Number(Number(text).toPrecision(7)).toString() : text)));
  const inOrder = (trial: Trial) =>
    trial.values.map((row) => ({ row, place: place(row) })).sort((a, b) => (a.place < b.place ? -1 : 1));
  const same = (a: string, b: string) =>
    a === b || ((isFraction(a) || isFraction(b)) && Math.abs(Number(a) - Number(b)) <= ROUNDING * Math.abs(Number(b)));
  const theirs = inOrder(other);
  return (
    one.values.length === theirs.length &&
    inOrder(one).every(
      ({ row }, index) =>
        row.length === theirs[index]!.row.length && row.every((text, at) => same(text, theirs[index]!.row[at]!)),
    )
  );
}

class TrialBox {
  private text = byId<HTMLTextAreaElement>("trial-text");
  private range = byId<HTMLSelectElement>("trial-range");
  private run = byId<HTMLButtonElement>("trial-run");

  constructor(
    private server: Server,
    private done: () => void,
  ) {
    this.run.onclick = () => void this.compare();
    this.text.onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.run.click();
    };
  }

  reset(): void {
    const isSql = this.server.side === "tables";
    this.range.hidden = isSql;
    this.text.value = "";
    this.text.placeholder = isSql
      ? "SELECT service, count(*) FROM http GROUP BY service"
      : "sum by (job) (rate(http_requests_total[5m]))";
    fill(byId("trial-language"), isSql ? "SQL" : "PromQL");
    fill(byId("trial-verdict"));
    fill(byId("trial-results"));
  }

  private async compare(): Promise<void> {
    if (!this.text.value.trim()) return this.text.focus();
    this.run.disabled = true;
    const verdict = byId("trial-verdict");
    fill(verdict, "Running…");
    fill(byId("trial-results"));
    try {
      const ask = this.asker();
      const first = await ask("auto");
      // What gives no result, such as CREATE MATERIALIZED VIEW, must not run again.
      if (first.error || !first.columns.length)
        return fill(verdict, first.error ? make("span", "error", first.error) : "Done.");
      const again = await ask("auto");
      const raw = await ask("raw");
      const reason = again.headers.get("X-Precis-Forward-Reason");
      fill(
        byId("trial-results"),
        this.result("precis", again, `${timeText(first.milliseconds)} the first time`, reason),
        this.result("Raw engine", raw),
      );
      fill(verdict, this.verdict(again, raw));
    } catch (error) {
      fill(verdict, make("span", "error", (error as Error).message));
    } finally {
      this.run.disabled = false;
      this.done();
    }
  }

  // Each request that it makes is for the same moment.
  private asker(): (mode: string) => Promise<Trial> {
    const query = this.text.value;
    const isSql = this.server.side === "tables";
    const range = Number(this.range.value);
    const step = range / POINTS_IN_A_RANGE || 1;
    const end = Math.floor(Date.now() / 1000 / step) * step;
    const times: Record<string, string> = range
      ? { start: `${end - range}`, end: `${end}`, step: `${step}` }
      : { time: `${end}` };
    const path = isSql ? "sql" : `../api/v1/query${range ? "_range" : ""}?${new URLSearchParams({ query, ...times })}`;
    return async (mode) => {
      const began = performance.now();
      const response = await this.server.send(path, { "X-Precis-Mode": mode }, isSql ? query : undefined);
      const body = await response.text();
      const timed = { milliseconds: performance.now() - began, headers: response.headers };
      const reply = body.startsWith("{")
        ? JSON.parse(body, isSql ? keepingDigits : undefined)
        : { error: `${response.status} ${body.slice(0, 500)}` };
      if (reply.error) return { ...timed, error: reply.error, columns: [], rows: [], values: [] };
      return { ...timed, ...(isSql ? sqlTable(reply) : seriesTable(reply.data)) };
    };
  }

  private verdict(own: Trial, raw: Trial): string {
    if (own.error || raw.error) return "";
    const accuracy = own.headers.get("X-Precis-Accuracy") ?? "exact";
    const isPassedOn = own.headers.get("X-Precis-Execution") === (this.server.side === "tables" ? "raw" : "forwarded");
    const gain = isPassedOn
      ? "The raw engine gave both."
      : `Gain ${rounded(raw.milliseconds / Math.max(own.milliseconds, 0.1))}×, measured once in this browser.`;
    if (agree(own, raw)) return `The answers agree. ${gain}`;
    if (accuracy !== "exact") return `The answer is approximate: ${accuracy}. ${gain}`;
    return `The answers differ: new data may have come in between, or a tie fallen the other way. ${gain}`;
  }

  private result(title: string, trial: Trial, ...notes: (string | null)[]): HTMLElement {
    const line = (tag: "th" | "td", cells: string[]) => make("tr", "", ...cells.map((cell) => make(tag, "", cell)));
    const left = trial.rows.length - SHOWN_RESULT_ROWS;
    const execution = title === "precis" && trial.headers.get("X-Precis-Execution");
    return make(
      "div",
      "result",
      make(
        "h3",
        "",
        `${title}: ${timeText(trial.milliseconds)} `,
        execution && badge(execution),
        make("span", "note", notes.filter(Boolean).join(" · ")),
      ),
      trial.error
        ? make("p", "error", trial.error)
        : make(
            "table",
            "",
            line("th", trial.columns),
            ...trial.rows.slice(0, SHOWN_RESULT_ROWS).map((row) => line("td", row)),
          ),
      left > 0 && make("div", "note", `and ${whole(left)} more`),
      !trial.error && !trial.rows.length && make("div", "note", "The result is empty."),
    );
  }
}
