// How many bits normal values take once they are rounded and entropy coded.

const BISECTIONS = 20;
/** In standard deviations. */
const REACH = 6;

/** In standard deviations. The bisection is Python's, step for step, and so is its result. */
export function spacingFor(bits: number): number {
  let [low, high] = [0.01, 8];
  for (let step = 0; step < BISECTIONS; step++) {
    const middle = Math.sqrt(low * high);
    if (entropyAt(middle) > bits) low = middle;
    else high = middle;
  }
  return high;
}

function entropyAt(spacing: number): number {
  const reach = Math.ceil(REACH / spacing);
  let entropy = 0;
  for (let multiple = -reach; multiple <= reach; multiple++) {
    const chance = below((multiple + 0.5) * spacing) - below((multiple - 0.5) * spacing);
    if (chance > 0) entropy -= chance * Math.log2(chance);
  }
  return entropy;
}

/** The chance of a value below x: 1/2 + density(x) (x + x³/3 + x⁵/(3·5) + …). Nothing cancels. */
function below(x: number): number {
  let sum = 0;
  for (let term = x, odd = 3; sum + term !== sum; odd += 2) {
    sum += term;
    term *= (x * x) / odd;
  }
  return 0.5 + (sum * Math.exp((-x * x) / 2)) / Math.sqrt(2 * Math.PI);
}
