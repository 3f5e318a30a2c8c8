// @ts-check
// Draws each element that has data-chart.

/** @type {Map<HTMLElement, {plot: uPlot, data: string}>} */
const charts = new Map();
const labels = ["capacity", "reserved", "lent", "used"];

export function drawCharts() {
  for (const [element, { plot }] of charts) {
    if (!element.isConnected) {
      plot.destroy();
      charts.delete(element);
    }
  }
  for (const element of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-chart]"))) {
    const data = element.dataset.chart ?? "";
    const known = charts.get(element);
    if (known?.data === data) continue;
    /** @type {{times: number[], series: Record<string, (number | null)[]>, bytes: boolean}} */
    const { times, series, bytes } = JSON.parse(data);
    const shown = labels.filter((label) => label in series);
    const columns = [times, ...shown.map((label) => series[label])];
    known?.plot.setData(columns);
    charts.set(element, { data, plot: known?.plot ?? new uPlot(options(element, shown, bytes), columns, element) });
  }
}

/** @param {number | null} value @param {boolean} bytes */
function amount(value, bytes) {
  if (value === null) return "";
  const power = bytes && value >= 1 ? Math.min(Math.floor(Math.log2(value) / 10), 5) : 0;
  return (value / 1024 ** power).toLocaleString("en", { maximumFractionDigits: bytes ? 1 : 2 }) + ["", "Ki", "Mi", "Gi", "Ti", "Pi"][power];
}

/** @param {HTMLElement} element */
const sizeOf = (element) => ({ width: element.clientWidth, height: 140 });

/** @param {HTMLElement} element @param {string[]} shown @param {boolean} bytes */
function options(element, shown, bytes) {
  // The colours are read at each drawing, since they follow the system's light or dark.
  const colour = (/** @type {string} */ name, opacity = "") => () => getComputedStyle(element).getPropertyValue(`--${name}`) + opacity;
  const axis = { stroke: colour("quiet"), font: "11px system-ui, sans-serif", ticks: { show: false }, grid: { stroke: colour("line"), width: 1 } };
  const clock = (/** @type {number} */ time, seconds = false) =>
    new Date(1000 * time).toLocaleTimeString([], { hourCycle: "h23", timeStyle: seconds ? "medium" : "short" });
  return {
    ...sizeOf(element),
    cursor: { y: false, drag: { x: false } },
    scales: { y: { range: (/** @type {unknown} */ _, /** @type {number} */ __, /** @type {number} */ most) => [0, 1.05 * (most || 1)] } },
    axes: [
      { ...axis, size: 24, space: 70, values: (/** @type {unknown} */ _, /** @type {number[]} */ at) => at.map((time) => clock(time, at.some((t) => t % 60))) },
      {
        ...axis,
        size: 52,
        incrs: bytes ? Array.from({ length: 56 }, (_, power) => 2 ** power) : undefined,
        values: (/** @type {unknown} */ _, /** @type {number[]} */ at) => at.map((value) => amount(value, bytes)),
      },
    ],
    series: [
      { label: "at", value: (/** @type {unknown} */ _, /** @type {number | null} */ time) => (time === null ? "" : clock(time, true)) },
      ...shown.map((label) => ({
        label,
        points: { show: false },
        value: (/** @type {unknown} */ _, /** @type {number | null} */ value) => amount(value, bytes),
        ...(label === "capacity" ? { stroke: colour("quiet"), dash: [4, 4] } : { stroke: colour(label), fill: colour(label, "38"), width: 2 }),
      })),
    ],
  };
}

function redraw() {
  for (const [element, { plot }] of charts) {
    plot.setSize(sizeOf(element));
    plot.redraw(true, true);
  }
}

addEventListener("resize", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
