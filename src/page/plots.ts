// Latency and the raw engine's load over time.

interface Line {
  label: string;
  color: string;
  values: (number | null)[];
  dashed?: boolean;
}

class Plot {
  private chart?: InstanceType<typeof uPlot>;
  private look = "";

  constructor(
    private holder: HTMLElement,
    private scale: "time" | "count",
  ) {}

  show(times: number[], lines: Line[]): void {
    const data: [number[], ...Line["values"][]] = [times, ...lines.map((line) => line.values)];
    const look = [this.holder.clientWidth, themeColor("text"), ...lines.map((line) => line.label)].join();
    if (look === this.look) return this.chart!.setData(data);
    this.look = look;
    this.chart?.destroy();
    const isTime = this.scale === "time";
    const text = isTime ? timeText : whole;
    const axis = {
      stroke: themeColor("faint"),
      grid: { stroke: themeColor("line"), width: 1 },
      ticks: { show: false },
    };
    const clock = (seconds: number, second?: "2-digit") =>
      new Date(seconds * 1000).toLocaleTimeString("en-GB", { hour: "2-digit", minute: "2-digit", second });
    const powersOfTen = (_: unknown, splits: number[]) =>
      splits.map((at) => (/^(0\.0*)?10*$/.test(at.toPrecision(1).replace(/e\+\d+/, "")) ? at : null));
    this.chart = new uPlot(
      {
        width: this.holder.clientWidth,
        height: 190,
        cursor: { drag: { x: false }, y: false },
        legend: { live: true },
        scales: {
          y: isTime
            ? { distr: 3, range: (_, least, most) => uPlot.rangeLog((least ?? 1) / 1.2, (most ?? 10) * 1.2, 10, true) }
            : { range: (_, __, most) => [0, Math.max(4, (most ?? 0) * 1.1)] },
        },
        axes: [
          {
            ...axis,
            size: 28,
            space: 70,
            incrs: [60, 120, 300, 600, 900, 1800],
            values: (_, splits) => splits.map((at) => clock(at)),
          },
          {
            ...axis,
            size: 64,
            ...(isTime ? { filter: powersOfTen, grid: { ...axis.grid, filter: powersOfTen } } : {}),
            values: (_, splits) => splits.map((at) => (at === null || (!isTime && at % 1) ? "" : text(at))),
          },
        ],
        series: [
          { label: " ", value: (_, at) => (at === null ? "" : clock(at, "2-digit")) },
          ...lines.map((line) => ({
            label: line.label,
            stroke: themeColor(line.color),
            width: 2,
            dash: line.dashed ? [6, 5] : undefined,
            spanGaps: true,
            points: { show: isTime && !line.dashed, size: 5, fill: themeColor(line.color) },
            value: (_: unknown, at: number | null) => (at === null ? "" : text(at)),
          })),
        ],
      },
      data,
      this.holder,
    );
  }
}

class Plots {
  private latency = new Plot(byId("latency"), "time");
  private load = new Plot(byId("load"), "count");

  show(traffic: Traffic, rows: Row[], side: Side): void {
    const last = traffic.now - (traffic.now % traffic.tick);
    const first = Math.min(traffic.ticks_of_all[0]?.start ?? last, last - 120);
    const times = Array.from({ length: (last - first) / traffic.tick + 1 }, (_, index) => first + index * traffic.tick);
    const over = (ticks: Tick[], idle: 0 | null, value: (tick: Tick) => number | null, until = times) => {
      const values = new Map(ticks.map((tick) => [tick.start, value(tick)]));
      return until.map((time) => values.get(time) ?? idle);
    };
    const mean = (total: number, count: number) => (count ? total / count : null);
    const ofMetrics = side === "metrics";

    const raw = overallTimes(rows);
    this.latency.show(times, [
      {
        label: "By precis",
        color: "summary",
        values: over(traffic.ticks, null, (tick) => mean(tick.served_ms, tick.served)),
      },
      {
        label: ofMetrics ? "Forwarded" : "From raw rows",
        color: "forwarded",
        values: over(traffic.ticks, null, (tick) => mean(tick.passed_ms, tick.passed)),
      },
      ...(raw
        ? [{ label: `Without precis, ${raw.basis}`, color: "faint", values: times.map(() => raw.raw), dashed: true }]
        : []),
    ]);

    // The tick that is not over yet would look like a drop, unless it is the first.
    const past = traffic.ticks_of_all[0]?.start === last ? times : times.slice(0, -1);
    const count = (value: (tick: Tick) => number) => over(traffic.ticks_of_all, 0, value, past);
    fill(byId("load-title"), ofMetrics ? "Upstream load" : "Reads of raw rows");
    this.load.show(past, [
      { label: "Queries asked", color: "faint", dashed: true, values: count((tick) => tick.served + tick.passed) },
      {
        label: ofMetrics ? "Evaluated upstream" : "From raw rows alone",
        color: "forwarded",
        values: count((tick) => tick.passed + tick.own_queries),
      },
      ...(ofMetrics ? [{ label: "Reads of samples", color: "summary", values: count((tick) => tick.reads) }] : []),
    ]);
  }
}
