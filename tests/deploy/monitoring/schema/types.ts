// Grafana's dashboard schema leaves each panel's options open. This ties them to the schema of the
// panel's type, and closes what Grafana leaves as free text to the values that the dashboard uses.

import type * as grafana from "@grafana/schema";
import type * as heatmap from "@grafana/schema/dist/esm/raw/composable/heatmap/panelcfg/x/HeatmapPanelCfg_types.gen";
import type * as stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as table from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type * as timeline from "@grafana/schema/dist/esm/raw/composable/statetimeline/panelcfg/x/StateTimelinePanelCfg_types.gen";
import type * as timeseries from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

// JSON has strings where the schema has enums.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

type Unit = "bytes" | "dateTimeFromNow" | "none" | "ops" | "percentunit" | "rowsps" | "s" | "short";

// Any other uid would tie the dashboard to one Grafana's data source.
type Source = { type: "prometheus"; uid: "${datasource}" };

// The package has no schema for a Prometheus query.
interface Target extends grafana.DataQuery {
  expr: string;
  legendFormat: string;
  range: boolean;
  instant?: boolean;
  format?: "heatmap" | "table";
}

type Field = Omit<grafana.FieldConfig, "custom" | "unit"> & { unit?: Unit };

type Properties<T, Prefix extends string> = {
  [K in keyof T & string]: { id: `${Prefix}${K}`; value: T[K] };
}[keyof T & string];

interface Panel<Type, Options, Custom>
  extends Omit<grafana.Panel, "type" | "datasource" | "targets" | "options" | "fieldConfig"> {
  type: Type;
  description: string;
  datasource: Source;
  targets: Target[];
  options: Options;
  fieldConfig: {
    defaults: Field & { custom?: Custom };
    overrides: {
      matcher: { id: "byName"; options: string };
      properties: (Properties<Field, ""> | Properties<Custom, "custom.">)[];
    }[];
  };
}

interface Checked extends Omit<grafana.Dashboard, "panels" | "templating"> {
  templating: { list: (Omit<grafana.VariableModel, "datasource"> & { datasource?: Source })[] };
  panels: (
    | grafana.RowPanel
    | Panel<"heatmap", heatmap.Options, heatmap.FieldConfig>
    | Panel<"stat", stat.Options, Record<never, never>>
    | Panel<"state-timeline", timeline.Options, timeline.FieldConfig>
    | Panel<"table", table.Options, Partial<grafana.TableFieldOptions>>
    | Panel<"timeseries", timeseries.Options, timeseries.FieldConfig>
  )[];
}

export type Dashboard = Json<Checked>;
