// What is uploaded: a file, or a folder as a zip that is made while it is sent.

import { makeZip, predictLength } from "client-zip";

export interface Parcel {
  name: string;
  size: number;
  /** By this the site knows the same file again. */
  key: string;
  read(offset: number): Promise<Blob>;
}

const PIECE_BYTES = 4 * 1024 * 1024;
/** In local time, as a zip's dates are, so that the same folder gives the same bytes anywhere. */
const ZIP_DATE = new Date(1980, 0, 1);

export function fileParcel(file: File): Parcel {
  return {
    name: file.name,
    size: file.size,
    key: keyOf([file]),
    // Read here, so that a file that has changed or gone is not taken for a dropped connection.
    read: async (offset) =>
      new Blob([await file.slice(offset, offset + PIECE_BYTES).arrayBuffer()]),
  };
}

/** Hidden files are left out. Null if there are no others. */
export function folderParcel(chosen: File[]): Parcel | null {
  const entries = chosen
    .map((input) => ({
      input,
      name: input.webkitRelativePath.replace(/^[^/]*\//, ""),
      lastModified: ZIP_DATE,
    }))
    .filter(({ name }) => !/(^|\/)\./.test(name))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
  if (!entries[0]) return null;
  return {
    name: `${entries[0].input.webkitRelativePath.split("/")[0]}.zip`,
    size: Number(predictLength(entries)),
    key: keyOf(entries.map(({ input }) => input)),
    read: seekable(() => makeZip(entries)),
  };
}

/** Pieces of a stream that only runs forwards. It starts over only to go behind the last piece. */
function seekable(open: () => ReadableStream<Uint8Array>): Parcel["read"] {
  let reader = open().getReader();
  let held: Uint8Array[] = [];
  let [start, end] = [0, 0];
  return async (offset) => {
    if (offset < start) [reader, held, start, end] = [open().getReader(), [], 0, 0];
    for (;;) {
      while (held[0] && start + held[0].length <= offset) start += held.shift()?.length ?? 0;
      const chunk = end < offset + PIECE_BYTES && (await reader.read()).value;
      if (!chunk) break;
      held.push(chunk);
      end += chunk.length;
    }
    return new Blob(held as BlobPart[]).slice(offset - start, offset - start + PIECE_BYTES);
  };
}

/** FNV-1a of paths, sizes and dates: a site on plain http gets no digests from the browser. */
function keyOf(files: File[]): string {
  let hash = 0xcbf29ce484222325n;
  for (const { webkitRelativePath, size, lastModified } of files) {
    for (const byte of new TextEncoder().encode(`${webkitRelativePath}:${size}:${lastModified}/`)) {
      hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
    }
  }
  return hash.toString(16);
}
