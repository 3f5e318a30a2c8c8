// @ts-check
import { drawCharts } from "./chart.js";
import "./controls.js";
import { keepLive } from "./live.js";
import { followLog } from "./log.js";

keepLive(() => {
  drawCharts();
  followLog();
});
