// Figures as the server writes them.

function scaled(value: number, units: readonly string[]): string {
  let power = 0;
  while (Math.abs(value) >= 999.5 * 1000 ** power && power < units.length - 1) power++;
  return `${Number((value / 1000 ** power).toPrecision(3))}${units[power]}`;
}

export function shortCount(value: number): string {
  return scaled(value, ["", "k", "M", "B", "T"]);
}

export function shortBytes(value: number): string {
  return scaled(value, [" B", " kB", " MB", " GB", " TB"]);
}

/** As m:ss or h:mm:ss, which keeps neighbouring ticks apart at any zoom. */
export function clock(seconds: number): string {
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const padded = (part: number) => String(part).padStart(2, "0");
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(whole % 60)}`;
}
