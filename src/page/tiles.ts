// The headline figures.

function tile(title: string, figure: string, note: string, basis?: Times["basis"]): HTMLElement {
  return make(
    "div",
    "tile",
    make("div", "title", title),
    make("div", "figure", figure, basis && make("span", `basis ${basis}`, basis)),
    make("div", "note", note),
  );
}

function trafficTiles(traffic: Traffic, rows: Row[]): HTMLElement[] {
  const served = sum(traffic.ticks, (tick) => tick.served);
  const all = served + sum(traffic.ticks, (tick) => tick.passed);
  const share = all ? `${Math.floor((100 * served) / all)}%` : "–";
  const times = overallTimes(rows);
  const answered = rows.filter((row) => row.seen?.requests && !isLeftToRawEngine(row)).length;
  return [
    tile("Answered by precis", share, `${whole(served)} of ${counted(all, "request")} in the last hour`),
    times
      ? tile(
          "Gain on those",
          `${rounded(times.raw / times.own)}×`,
          `${timeText(times.own)} against ${timeText(times.raw)}, for ${whole(times.queries)} of ${counted(answered, "query", "queries")}`,
          times.basis,
        )
      : tile("Gain on those", "–", "none is known yet"),
  ];
}

function planTiles(plan: Plan, isAlone: boolean): HTMLElement[] {
  const summarised = plan.queries.filter((query) => query.execution === "summary").length;
  const cores = `${rounded(plan.cpu_cores)} in precis, ${rounded(plan.upstream_cpu_cores)} in the upstream`;
  const price = `${priceText(plan, plan.raw_cost_per_second)} with no summary`;
  return [
    isAlone && tile("Queries", whole(plan.queries.length), `${whole(summarised)} from summaries`),
    tile("Price a month", priceText(plan, plan.cost_per_second), price, "predicted"),
    tile(
      "Memory",
      bytesText(plan.memory_bytes),
      `for ${counted(plan.summaries.length, "summary", "summaries")}`,
      "predicted",
    ),
    isAlone && tile("Cores", rounded(plan.cpu_cores + plan.upstream_cpu_cores), cores, "predicted"),
  ].filter((made) => made !== false);
}
