// Figures as the server writes them.

const BYTES = [" B", " kB", " MB", " GB", " TB"];

function scaled(value: number, units: readonly string[], digits = 3): string {
  let power = 0;
  while (Math.abs(value) >= 999.5 * 1000 ** power && power < units.length - 1) power++;
  return `${Number((value / 1000 ** power).toPrecision(digits))}${units[power]}`;
}

export function shortCount(value: number): string {
  return scaled(value, ["", "k", "M", "B", "T"]);
}

export function shortBytes(value: number): string {
  return scaled(value, BYTES);
}

/** A size and its limit, with as many digits as it takes to tell them apart. */
export function bytesApart(first: number, second: number): [string, string] {
  let digits = 3;
  while (digits < 17 && scaled(first, BYTES, digits) === scaled(second, BYTES, digits)) digits++;
  return [scaled(first, BYTES, digits), scaled(second, BYTES, digits)];
}

/** As m:ss or h:mm:ss, which keeps neighbouring ticks apart at any zoom. */
export function clock(seconds: number): string {
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const padded = (part: number) => String(part).padStart(2, "0");
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(whole % 60)}`;
}
