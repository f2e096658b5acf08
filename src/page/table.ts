// The list of queries.

const ROWS_ON_A_PAGE = 10;

interface Column {
  title: string;
  className: string;
  cell: (row: Row) => Child[];
  rank: (row: Row) => number | string;
}

function timeCell(measured: number | null | undefined, predicted: number | undefined): Child[] {
  if (measured) return [timeText(measured)];
  return predicted ? [make("span", "guess", `≈ ${timeText(predicted)}`)] : ["–"];
}

class QueryTable {
  private rows: Row[] = [];
  private columns: Column[];
  private sorted?: { column: Column; sign: number };
  private page = 0;
  private shown = "";
  private filter = byId<HTMLInputElement>("filter");

  constructor(
    isLive: boolean,
    private select: (query: PlannedQuery) => void,
  ) {
    const requests: Column = {
      title: "Requests",
      className: "number",
      cell: (row) => [whole(row.seen?.requests ?? 0)],
      rank: (row) => -(row.seen?.requests ?? 0),
    };
    this.columns = [
      {
        title: "Query",
        className: "query",
        cell: (row) => this.queryCell(row),
        rank: (row) => row.planned?.name ?? row.text,
      },
      { title: "Answered", className: "answered", cell: (row) => this.answerCell(row), rank: executionOf },
      ...(isLive ? [requests] : []),
      {
        title: "Latency",
        className: "number",
        cell: (row) => this.latencyCell(row),
        rank: (row) => -(row.seen?.latency_ms ?? row.planned?.latency_ms ?? 0),
      },
      {
        title: "Raw engine",
        className: "number",
        cell: (row) => timeCell(row.seen?.raw_latency_ms, timesOf(row)?.raw),
        rank: (row) => -(timesOf(row)?.raw ?? 0),
      },
      { title: "Gain", className: "number gain", cell: (row) => this.gainCell(row), rank: (row) => -gainOf(row) },
    ];
    if (isLive) this.sorted = { column: requests, sign: 1 };
    this.filter.oninput = () => this.turnTo(0);
  }

  show(rows: Row[]): void {
    this.rows = rows;
    this.turnTo(this.page);
  }

  // In the order of the list, on any of its pages.
  matching(): Row[] {
    const wanted = this.filter.value.trim().toLowerCase();
    const words = (row: Row) => [row.planned?.name, row.text, executionOf(row), reasonOf(row)].join("\n").toLowerCase();
    const rows = this.rows.filter((row) => words(row).includes(wanted));
    if (!this.sorted) return rows;
    const { column, sign } = this.sorted;
    return rows.sort(
      (one, other) =>
        sign * (Number(column.rank(one) > column.rank(other)) - Number(column.rank(one) < column.rank(other))),
    );
  }

  private turnTo(page: number): void {
    const rows = this.matching();
    const pages = Math.ceil(rows.length / ROWS_ON_A_PAGE);
    this.page = Math.max(0, Math.min(page, pages - 1));
    const first = this.page * ROWS_ON_A_PAGE;
    const visible = rows.slice(first, first + ROWS_ON_A_PAGE);
    // Drawing the same again would take away the viewer's selection and focus.
    const shown = JSON.stringify([visible, first, rows.length, this.sorted?.column.title, this.sorted?.sign]);
    if (shown === this.shown) return;
    this.shown = shown;

    const line = (row: Row) =>
      make("tr", "", ...this.columns.map((column) => make("td", column.className, ...column.cell(row))));
    const head = make("thead", "", make("tr", "", ...this.columns.map((column) => this.heading(column))));
    const nothing = make("p", "empty", this.rows.length ? "No query matches." : "No query yet.");
    fill(byId("query-list"), rows.length ? make("table", "", head, make("tbody", "", ...visible.map(line))) : nothing);

    const turn = (label: string, to: number) =>
      Object.assign(
        button("", () => this.turnTo(to), label),
        { disabled: to < 0 || to >= pages },
      );
    const place = `${whole(first + 1)}–${whole(first + visible.length)} of ${whole(rows.length)}`;
    fill(byId("pager"), ...(pages > 1 ? [place, turn("Previous", this.page - 1), turn("Next", this.page + 1)] : []));
  }

  private heading(column: Column): HTMLElement {
    const sign = this.sorted?.column === column ? this.sorted.sign : 0;
    const sort = () => {
      this.sorted = { column, sign: sign ? -sign : 1 };
      this.turnTo(0);
    };
    return make("th", column.className, button("plain", sort, column.title, sign !== 0 && (sign > 0 ? " ▾" : " ▴")));
  }

  private queryCell({ text, planned, seen }: Row): Child[] {
    const code = Object.assign(make("code", "", withoutComments(text)), { title: text });
    const step = seen?.step ? `step ${rounded(secondsIn(seen.step))} s` : planned?.step && `step ${planned.step}`;
    const notes = [planned?.name !== text && planned?.name, planned?.every && `every ${planned.every}`, step];
    return [
      planned ? button("plain", () => this.select(planned), code) : code,
      make("div", "note", notes.filter(Boolean).join(" · ")),
    ];
  }

  private answerCell(row: Row): Child[] {
    const planned = row.planned?.accepted.replace(/.*accepted /, "");
    const accuracy = (row.seen ? row.seen.accuracy : planned) || "exact";
    const note = reasonOf(row) || (accuracy === "exact" ? "" : `approximate: ${accuracy}`);
    return [badge(executionOf(row)), Object.assign(make("div", "note", note), { title: note })];
  }

  // A predicted gain is reckoned from the predicted latency, so that is shown too.
  private latencyCell(row: Row): Child[] {
    const times = timesOf(row);
    const beside =
      row.seen?.latency_ms && times?.basis === "predicted" ? make("div", "note", `≈ ${timeText(times.own)}`) : null;
    return [...timeCell(row.seen?.latency_ms, row.planned?.latency_ms), beside];
  }

  private gainCell(row: Row): Child[] {
    const times = timesOf(row);
    if (!times) return ["–", row.seen?.measurable && make("div", "note", "not measured")];
    return [make("strong", "", `${rounded(gainOf(row))}×`), make("div", `basis ${times.basis}`, times.basis)];
  }
}
