// The libraries, which come before this script, and what the server and `precis plan` write.

declare const uPlot: typeof import("uplot");
declare const dagre: typeof import("@dagrejs/dagre");

type Side = "metrics" | "tables";

interface Served {
  metrics: boolean;
  tables: boolean;
  takes_token: boolean;
}

interface PlannedQuery {
  name: string;
  promql?: string;
  sql?: string;
  every: string | null;
  step: string | null;
  execution: string;
  accuracy: Record<string, string | number> | null;
  accepted: string;
  latency_ms: number;
  raw_latency_ms: number;
  summaries: string[];
  reads: string[];
  rejected: { candidate: string; reason: string }[];
}

interface Summary {
  id: string;
  family: string;
  description: string;
  scan: string;
  of: string | null;
  grouping: string[] | null;
  pane: string | null;
  step: string | null;
  levels: number;
  window: string | null;
  materialization: "ingestion" | "query" | "kept";
  memory_bytes: number;
  cost_per_second: number;
}

interface Scan {
  name: string;
  series: number;
  interval: string;
  memory_bytes: number;
  cost_per_second: number;
}

interface Plan {
  cost_per_second: number;
  raw_cost_per_second: number;
  cost_model: string;
  cpu_cores: number;
  upstream_cpu_cores: number;
  memory_bytes: number;
  queries: PlannedQuery[];
  summaries: Summary[];
  scans: Scan[];
  search: { optimal: boolean };
}

interface SeenQuery {
  id: number;
  text: string;
  step: string;
  requests: number;
  execution: string;
  failed: boolean;
  reason: string;
  accuracy: string;
  latency_ms: number | null;
  raw_latency_ms: number | null;
  measurable: boolean;
}

interface Tick {
  start: number;
  served: number;
  served_ms: number;
  passed: number;
  passed_ms: number;
  own_queries: number;
  reads: number;
}

interface Traffic {
  now: number;
  tick: number;
  has_others: boolean;
  queries: SeenQuery[];
  ticks: Tick[];
  ticks_of_all: Tick[];
  identities: { id: number; label: string }[];
}
