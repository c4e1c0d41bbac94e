// Round numbers for a chart's axes.

const MINUTE_MS = 60_000;

/** The smallest round step of which `count` reach `highest`. @param {number} highest @param {number} count */
export function valueStep(highest, count) {
  const rough = Math.max(highest / count, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * ([1, 2, 3, 4, 5, 6, 8].find((factor) => power * factor >= rough) ?? 10);
}

/** Round times of day between two moments. @param {number} start @param {number} end */
export function timeTicks(start, end) {
  const every = MINUTE_MS * ([1, 2, 10].find((minutes) => (end - start) / MINUTE_MS <= minutes * 6) ?? 240);
  const zone = new Date(end).getTimezoneOffset() * MINUTE_MS;
  const ticks = [];
  for (let time = Math.ceil((start - zone) / every) * every + zone; time <= end; time += every) ticks.push(time);
  return ticks;
}
