// What the plan says of one source, summary or query.

const WHEN_BUILT = {
  ingestion: "in the background, as data arrives",
  query: "for each request anew",
  kept: "by a request, and then kept",
};

function factList(facts: Record<string, Child>): HTMLElement {
  const known = Object.entries(facts).filter(([, value]) => value);
  return make("dl", "", ...known.flatMap(([name, value]) => [make("dt", "", name), make("dd", "", value)]));
}

function cutOf(summary: Summary): string {
  const levels = summary.levels > 1 ? ` in ${summary.levels} levels` : "";
  const cut = summary.pane ? `${summary.pane} panes${levels}` : summary.step && `each ${summary.step}`;
  return [cut, summary.window && `over ${summary.window}`].filter(Boolean).join(" ");
}

function queryDetails(query: PlannedQuery): Child[] {
  const target = Object.entries(query.accuracy ?? {}).map(([key, value]) => `${key}=${value}`);
  const rejected = query.rejected.map(({ candidate, reason }) =>
    make("li", "", candidate, make("div", "note", reason)),
  );
  return [
    make("h3", "", query.name === textOf(query) ? "Query" : query.name),
    make("pre", "", textOf(query)),
    factList({
      Planned: badge(query.execution),
      Asked: query.every ? `every ${query.every}` : "once",
      Target: target.join(", ") || "exact",
      Accepted: query.accepted,
      Latency: `${timeText(query.latency_ms)}, predicted`,
      "Raw engine": query.raw_latency_ms > 0 && `${timeText(query.raw_latency_ms)}, predicted`,
    }),
    rejected.length > 0 && make("h3", "", "Rejected candidates"),
    make("ul", "rejected", ...rejected),
  ];
}

function vertexDetails(plan: Plan, vertex: Vertex): Child[] {
  if (vertex.kind === "query") return queryDetails(vertex.query);
  const price = `${priceText(plan, priceOf(vertex))} a month, predicted`;
  if (vertex.kind === "source") {
    const { name, scan } = vertex;
    return [
      make("h3", "", "Source"),
      make("pre", "", name),
      factList({
        Size: scan && `${counted(scan.series, "series", "series")}, sampled every ${scan.interval}`,
        Memory: scan && bytesText(scan.memory_bytes),
        Price: scan && price,
        "Read by": counted(vertex.outputs.length, "summary or query", "summaries and queries"),
      }),
    ];
  }
  const { summary } = vertex;
  return [
    make("h3", "", `Summary ${summary.id}`),
    make("pre", "", readable(summary.description)),
    factList({
      Cut: cutOf(summary),
      Built: WHEN_BUILT[summary.materialization],
      Memory: bytesText(summary.memory_bytes),
      Price: price,
      "Read by": counted(vertex.outputs.length, "query", "queries"),
    }),
  ];
}
