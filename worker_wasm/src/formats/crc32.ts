// The checksum of zlib, which a frame keeps for each payload.

const POLYNOMIAL = 0xedb88320;
const REMAINDERS = new Int32Array(256).map((_, byte) => {
  let remainder = byte;
  for (let bit = 0; bit < 8; bit++) remainder = (remainder >>> 1) ^ (remainder & 1 && POLYNOMIAL);
  return remainder;
});

export function crc32(bytes: Uint8Array, start: number): number {
  let remainder = ~start;
  for (let i = 0; i < bytes.length; i++) {
    const byte = (remainder ^ (bytes[i] as number)) & 0xff;
    remainder = (REMAINDERS[byte] as number) ^ (remainder >>> 8);
  }
  return ~remainder >>> 0;
}
