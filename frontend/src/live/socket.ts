const FIRST_RETRY_MS = 1000;
const LAST_RETRY_MS = 30_000;

/** Call `nudge` for every message, and on connecting, for what was missed. Returns a way to stop. */
export function listen(path: string, nudge: () => void): () => void {
  let socket: WebSocket;
  let retry: number | undefined;
  let retryMs = FIRST_RETRY_MS;

  function connect(): void {
    socket = new WebSocket(location.origin.replace(/^http/, "ws") + path);
    socket.onmessage = nudge;
    socket.onopen = () => {
      retryMs = FIRST_RETRY_MS;
      nudge();
    };
    socket.onclose = () => {
      // The jitter keeps every open page from coming back at once after a restart.
      retry = setTimeout(connect, retryMs * (0.5 + Math.random()));
      retryMs = Math.min(2 * retryMs, LAST_RETRY_MS);
    };
  }

  connect();
  return () => {
    clearTimeout(retry);
    socket.onclose = null;
    socket.close();
  };
}
