// Talks to the dashboard's server. Whatever goes wrong becomes an error fit to show.

const PATIENCE_MS = 20_000;

/** `status` is that of the dashboard's own answer, or 0 if there was none. */
const failure = (message, status = 0) => Object.assign(new Error(message), { status });

export const token = () => localStorage.getItem("token");
// A header can carry only ASCII, and a token has nothing else.
export const keepToken = (text) => localStorage.setItem("token", text.replace(/[^!-~]/g, ""));

export async function ask(path, parameters = {}, method = "GET") {
  const headers = { Authorization: `Bearer ${token() ?? ""}` };
  let response, text;
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    response = await fetch(`api/${path}?${new URLSearchParams(parameters)}`, { method, headers, signal });
    text = await response.text();
  } catch {
    throw failure("The dashboard's server does not answer.");
  }
  if (!response.headers.has("X-Fetchman2")) {
    throw failure(`A proxy or another server answered in the dashboard's place, with HTTP ${response.status}.`);
  }
  const answer = JSON.parse(text);
  if (!response.ok) throw failure(answer.error, response.status);
  return answer;
}
