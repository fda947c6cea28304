// Generated from barnraise.protocol by `make types`. Do not edit.

export const PROTOCOL_VERSION = 1;
export const MAX_LOSS = 10000;
export const DEVICE_SOCKET_PATH = "/ws/device/";
export const TAB = "tab";
export const LEAST_SHARED_BYTES = 32000;
export const MAX_BODY_BYTES = 8388608;
export const MAX_HEADER_BYTES = 64000;
export const WIRE_PIECE_BYTES = 16384;

export type Protocol = null;
export type Architecture =
  Llama | Mistral | Qwen2 | Qwen3 | Gemma | Gemma2 | Gemma3 | GptNeox | Gpt2 | Vit;
export type Arithmetic = "own" | "exact" | "rough";
export type JsonValue = unknown;
export type CodecName = "rounded" | "uniform" | "dense" | "top_k" | "dct_top_k";
export type LinkMessage = Hello | Tried | Ping | Pong | Want | Chunk | Mail | Gone;
export type MethodName =
  "default" | "diloco" | "async" | "streaming" | "sparseloco" | "demo" | "lofi";
export type PeerMode = "direct" | "relay" | "none";
export type SiteMessage = Welcome | Wake | Changed | Screened | RunEnded | Halt | Signal;
/**
 * This message is the site's answer to a `WorkRequest`.
 */
export type Work = Assignment | Inspection | Posting | Summons | Wait;

/**
 * An allowance is what the volunteer lets a run have. None means no limit.
 */
export interface Allowance {
  memory_bytes?: number | null;
  /**
   * Beside a card's own.
   */
  main_memory_bytes?: number | null;
  disk_bytes?: number | null;
  /**
   * Or any.
   *
   * @maxItems 100
   */
  projects?: string[];
  /**
   * The one run that it is for, as a tab is.
   */
  run?: number | null;
  /**
   * Runs.
   *
   * @maxItems 500
   */
  refused?: number[];
}
/**
 * An appraisal tells a device to measure a checkpoint, and to hand in `Measures`.
 */
export interface Appraisal {
  type: "appraisal";
  weights: Blob;
  /**
   * A classifier writes nothing.
   */
  writing: Writing | null;
  shards: Blob[];
  probes: Probe[];
}
/**
 * A blob is some bytes that are named by their SHA-256.
 */
export interface Blob {
  hash: string;
  size: number;
}
/**
 * This message has a language model go on from each prompt.
 */
export interface Writing {
  tokenizer: Blob;
  /**
   * @maxItems 5
   */
  prompts: number[][];
  /**
   * Tokens that end what it writes.
   */
  stops: number[];
  temperature: number;
  tokens: number;
  seed: number;
}
/**
 * A probe is a text that must not follow a prompt.
 */
export interface Probe {
  id: number;
  prompt: string;
  text: string;
}
export interface Llama {
  initializer_range: number;
  vocab_size: number | null;
  tie_word_embeddings: boolean;
  hidden_size: number;
  intermediate_size: number;
  num_hidden_layers: number;
  num_attention_heads: number;
  max_position_embeddings: number | null;
  rope_theta: number;
  rope_scaling: RopeScaling | null;
  num_key_value_heads: number | null;
  head_dim: number | null;
  rms_norm_eps: number;
  model_type: "llama";
  hidden_act: "silu" | "gelu" | "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "relu";
  attention_bias: boolean;
  mlp_bias: boolean;
}
export interface RopeScaling {
  rope_type: "linear" | "llama3" | "yarn";
  factor: number;
  low_freq_factor: number | null;
  high_freq_factor: number | null;
  original_max_position_embeddings: number | null;
}
export interface Mistral {
  initializer_range: number;
  vocab_size: number | null;
  tie_word_embeddings: boolean;
  hidden_size: number;
  intermediate_size: number;
  num_hidden_layers: number;
  num_attention_heads: number;
  max_position_embeddings: number | null;
  rope_theta: number;
  rope_scaling: RopeScaling | null;
  num_key_value_heads: number | null;
  head_dim: number | null;
  rms_norm_eps: number;
  model_type: "mistral";
  hidden_act: "silu" | "gelu" | "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "relu";
  sliding_window: number | null;
}
export interface Qwen2 {
  initializer_range: number;
  vocab_size: number | null;
  tie_word_embeddings: boolean;
  hidden_size: number;
  intermediate_size: number;
  num_hidden_layers: number;
  num_attention_heads: number;
  max_position_embeddings: number | null;
  rope_theta: number;
  rope_scaling: RopeScaling | null;
  num_key_value_heads: number | null;
  head_dim: number | null;
  rms_norm_eps: number;
  model_type: "qwen2";
  hidden_act: "silu" | "gelu" | "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "relu";
}
export interface Qwen3 {
  initializer_range: number;
  vocab_size: number | null;
  tie_word_embeddings: boolean;
  hidden_size: number;
  intermediate_size: number;
  num_hidden_layers: number;
  num_attention_heads: number;
  max_position_embeddings: number | null;
  rope_theta: number;
  rope_scaling: RopeScaling | null;
  num_key_value_heads: number | null;
  head_dim: number | null;
  rms_norm_eps: number;
  model_type: "qwen3";
  hidden_act: "silu" | "gelu" | "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "relu";
}
export interface Gemma {
  initializer_range: number;
  vocab_size: number | null;
  tie_word_embeddings: boolean;
  hidden_size: number;
  intermediate_size: number;
  num_hidden_layers: number;
  num_attention_heads: number;
  max_position_embeddings: number | null;
  rope_theta: number;
  rope_scaling: RopeScaling | null;
  num_key_value_heads: number | null;
  head_dim: number | null;
  rms_norm_eps: number;
  model_type: "gemma";
  hidden_act: "silu" | "gelu" | "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "relu";
}
export interface Gemma2 {
  initializer_range: number;
  vocab_size: number | null;
  tie_word_embeddings: boolean;
  hidden_size: number;
  intermediate_size: number;
  num_hidden_layers: number;
  num_attention_heads: number;
  max_position_embeddings: number | null;
  rope_theta: number;
  rope_scaling: RopeScaling | null;
  num_key_value_heads: number | null;
  head_dim: number | null;
  rms_norm_eps: number;
  hidden_activation: "silu" | "gelu" | "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "relu";
  query_pre_attn_scalar: number;
  sliding_window: number;
  layer_types: ("sliding_attention" | "full_attention")[] | null;
  final_logit_softcapping: number | null;
  attn_logit_softcapping: number | null;
  model_type: "gemma2";
}
export interface Gemma3 {
  initializer_range: number;
  vocab_size: number | null;
  tie_word_embeddings: boolean;
  hidden_size: number;
  intermediate_size: number;
  num_hidden_layers: number;
  num_attention_heads: number;
  max_position_embeddings: number | null;
  rope_theta: number;
  rope_scaling: RopeScaling | null;
  num_key_value_heads: number | null;
  head_dim: number | null;
  rms_norm_eps: number;
  hidden_activation: "silu" | "gelu" | "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "relu";
  query_pre_attn_scalar: number;
  sliding_window: number;
  layer_types: ("sliding_attention" | "full_attention")[] | null;
  final_logit_softcapping: number | null;
  attn_logit_softcapping: number | null;
  model_type: "gemma3_text";
  rope_local_base_freq: number;
}
export interface GptNeox {
  initializer_range: number;
  vocab_size: number | null;
  tie_word_embeddings: boolean;
  hidden_size: number;
  intermediate_size: number;
  num_hidden_layers: number;
  num_attention_heads: number;
  max_position_embeddings: number | null;
  rope_theta: number;
  rope_scaling: RopeScaling | null;
  model_type: "gpt_neox";
  hidden_act: "silu" | "gelu" | "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "relu";
  layer_norm_eps: number;
  use_parallel_residual: boolean;
  partial_rotary_factor: number;
}
export interface Gpt2 {
  initializer_range: number;
  vocab_size: number | null;
  tie_word_embeddings: boolean;
  model_type: "gpt2";
  n_embd: number;
  n_layer: number;
  n_head: number;
  n_inner: number | null;
  n_positions: number | null;
  activation_function: "silu" | "gelu" | "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "relu";
  layer_norm_epsilon: number;
}
export interface Vit {
  initializer_range: number;
  hidden_size: number;
  intermediate_size: number;
  num_hidden_layers: number;
  num_attention_heads: number;
  model_type: "vit";
  hidden_act: "silu" | "gelu" | "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "relu";
  layer_norm_eps: number;
  image_size: number;
  patch_size: number;
  num_labels: number;
  /**
   * @maxItems 3
   */
  image_mean: [number, number, number, ...unknown[]];
  /**
   * @maxItems 3
   */
  image_std: [number, number, number, ...unknown[]];
}
/**
 * An assignment tells a device to follow `route` to the newest version, then do `lease`.
 *
 * With no lease, the device asks again.
 */
export interface Assignment {
  type: "assignment";
  run: RunBrief;
  route: Hop[];
  lease: Lease | null;
  /**
   * Shards that the next lease is likely to read.
   */
  upcoming: Blob[];
  /**
   * Whether to ask the tracker before a download.
   */
  peers: boolean;
  /**
   * The newest weights' file, to write and to share.
   */
  keep: Blob | null;
}
export interface RunBrief {
  id: number;
  name: string;
  project: string;
  blueprint: Blueprint;
  context: number;
  method: "default" | "diloco" | "async" | "streaming" | "sparseloco" | "demo" | "lofi";
  progress: number;
  /**
   * The run that it is a path of.
   */
  whole: number | null;
  /**
   * If not, its credit is neither ranked nor spendable.
   */
  audited: boolean;
}
export interface Blueprint {
  architecture: Llama | Mistral | Qwen2 | Qwen3 | Gemma | Gemma2 | Gemma3 | GptNeox | Gpt2 | Vit;
  /**
   * The weights that stay as they are, if any do.
   */
  base: Blob | null;
  lora: Lora | null;
  /**
   * The lowest, and with them the embeddings.
   */
  frozen_layers: number;
  /**
   * The tokens whose rows of the embeddings and the head an adapter trains too.
   *
   * @maxItems 32
   */
  token_rows: number[];
}
/**
 * This table holds a LoRA adapter's settings. It takes peft's names for its keys too.
 */
export interface Lora {
  rank: number;
  alpha: number | null;
  targets: [string, ...string[]] | null;
  base_bits: 4 | 16;
}
/**
 * A hop is a checkpoint to load or a patch to apply, with the version that must result.
 */
export interface Hop {
  kind: "checkpoint" | "patch";
  blob: Blob;
  version: VersionName;
  /**
   * The version's, in the run's log.
   */
  entry: SignedEntry | null;
}
export interface VersionName {
  number: number;
  hash: string;
}
export interface SignedEntry {
  /**
   * An entry or a restoration, as JSON.
   */
  text: string;
  key: string;
  signature: string;
}
/**
 * A lease is one piece of work.
 *
 * Under a pure method, its result depends only on what stands here.
 */
export interface Lease {
  start: VersionName;
  data: DataRange[];
  /**
   * @maxItems 20000
   */
  rates: [number, ...number[]];
  id: string;
  round: number;
  /**
   * It rises with each rollback or heal, which ends private state.
   */
  era: number;
  batch: number;
  optimiser: Optimiser;
  codec: Codec;
  /**
   * After this long, hand in the steps that are done.
   */
  seconds: number;
  /**
   * If not all tensors are to be sent.
   */
  fragment: Fragment | null;
  /**
   * Steps from an older version, whose change is added to `start`.
   */
  head_start: Stretch | null;
  /**
   * Work for the wait that follows this lease. Any number of its steps.
   */
  next_head_start: Stretch | null;
}
/**
 * A range is `count` rows of a shard, from place `first` of the order that `seed` gives.
 */
export interface DataRange {
  shard: Blob;
  seed: number;
  first: number;
  count: number;
}
/**
 * These are the settings of a lease's AdamW.
 */
export interface Optimiser {
  beta1: number;
  beta2: number;
  epsilon: number;
  weight_decay: number;
  gradient_clip: number;
  /**
   * Of each step's rate, for hidden matrices.
   */
  hidden_share: number;
}
export interface Codec {
  name: "rounded" | "uniform" | "dense" | "top_k" | "dct_top_k";
  /**
   * For each value. Each codec comes near it.
   */
  bits: number;
}
/**
 * A fragment is one of `count` groups into which the model's layers are dealt.
 */
export interface Fragment {
  index: number;
  count: number;
}
/**
 * A stretch is some steps from a version: one for each rate, each on the next batch of data.
 */
export interface Stretch {
  start: VersionName;
  data: DataRange[];
  /**
   * @maxItems 20000
   */
  rates: [number, ...number[]];
}
/**
 * A bulletin is the site's answer to a check-in.
 */
export interface Bulletin {
  welcome: Welcome;
  settings: {
    [k: string]: JsonValue;
  };
  halts: Halt[];
  now: string;
}
export interface Welcome {
  type: "welcome";
  heartbeat_seconds: number;
  account: string;
  device: string;
  credit: number;
}
/**
 * The operator has stopped a run, or with no `run` the whole site.
 *
 * The device must stop all work on it.
 */
export interface Halt {
  type: "halt";
  run: number | null;
}
/**
 * A host keeps a cached expert on disk, and loads it in place of its own model to answer.
 */
export interface CachedExpert {
  run: RunBrief;
  version: number;
  weights: Blob;
}
/**
 * A chain is an answer to write, with one device of each stage.
 *
 * The first of those devices gets this message.
 */
export interface Chain {
  /**
   * Of this attempt. Another chain gets another.
   */
  id: string;
  /**
   * @maxItems 16
   */
  path: [string, ...string[]];
  bits: 8 | 16 | 32;
  /**
   * So far.
   *
   * @maxItems 32768
   */
  tokens: [number, ...number[]];
  /**
   * Still to write.
   */
  most_tokens: number;
  stops: number[];
  drawing: Drawing;
}
/**
 * A drawing says how each token is chosen.
 *
 * The draws follow the seed, so an answer can be checked.
 */
export interface Drawing {
  temperature: number;
  top_p: number;
  seed: number;
  /**
   * The tokens that the tokenizer knows.
   */
  vocabulary: number;
}
/**
 * The device's settings were changed on its page, so it should check in.
 */
export interface Changed {
  type: "changed";
}
/**
 * A check-in tells the site how a device is doing.
 *
 * With `polling`, it stands for the heartbeat of a device that cannot open a socket.
 */
export interface CheckIn {
  /**
   * Why the device is not working, if it is not.
   */
  reason?: string;
  polling?: boolean;
  /**
   * Settings changed on the machine.
   */
  changes?: {
    [k: string]: JsonValue;
  };
  /**
   * Its file has one, so older settings hold.
   */
  settings_mistake?: boolean;
  /**
   * @maxItems 100
   */
  energy?: EnergyUsed[];
  month_bytes?: number;
}
export interface EnergyUsed {
  run: number;
  joules: number;
  /**
   * By the hardware. Otherwise it is an estimate.
   */
  measured: boolean;
}
/**
 * A chunk answers a `want`. An empty body means that the peer cannot give it.
 */
export interface Chunk {
  type: "chunk";
  id: number;
}
export interface Delivery {
  /**
   * In place of a body that went up in pieces.
   */
  staged?: string | null;
}
/**
 * This answer is empty, because there is nothing to say.
 */
export interface Done {
  [k: string]: never;
}
/**
 * The device runs no stage, so it takes no envelopes.
 */
export interface Gone {
  type: "gone";
}
/**
 * A hand is a member of a pipeline.
 */
export interface Hand {
  device: string;
  stage: number;
  key: string;
  /**
   * Against the others of its stage.
   */
  speed: number;
}
export interface Hardware {
  kind: string;
  description: string;
  /**
   * A group's is its smallest rank's, times its ranks.
   */
  memory_bytes: number;
  /**
   * The processes that act as this device.
   */
  ranks?: number;
}
/**
 * This message counts the steps that a device has taken of a lease's `next_head_start`.
 */
export interface HeadStartDone {
  lease: string;
  steps: number;
}
export interface Heartbeat {
  type: "heartbeat";
}
export interface Hello {
  type: "hello";
  shortcut: Shortcut | null;
}
/**
 * A shortcut says where an agent takes TLS connections, at the address that the link found.
 */
export interface Shortcut {
  port: number;
  certificate: string;
  secret: string;
}
/**
 * A holding is the stage that a device has loaded.
 */
export interface Holding {
  run: number;
  span: Span;
  version: number;
  training: boolean;
}
/**
 * A span is the layers from `first` up to, but not including, `end`. A stage holds one.
 */
export interface Span {
  first: number;
  end: number;
}
export interface IceServer {
  /**
   * @maxItems 8
   */
  urls: string[];
  username: string;
  credential: string;
}
/**
 * An inspection is work that checks the model, and does not train it.
 */
export interface Inspection {
  type: "errand";
  id: string;
  run: RunBrief;
  task: Replay | Appraisal;
}
/**
 * A replay tells a device to do someone's lease again, whole, and to hand in the update.
 */
export interface Replay {
  type: "replay";
  lease: Lease;
  /**
   * Of the lease and of its head start.
   */
  starts: Sum[];
  arithmetic: "own" | "exact" | "rough";
  /**
   * Its rows go before the update.
   */
  trace: Trace | null;
}
/**
 * A sum builds a version from patches, on a checkpoint or else on the device's own weights.
 */
export interface Sum {
  version: VersionName;
  checkpoint: Blob | null;
  applied: Blob[];
  undone: Blob[];
}
/**
 * A trace says which weights a replay must note, and when.
 *
 * After each of `steps`, the device notes the start minus the weight at `places`. That makes one
 * row.
 */
export interface Trace {
  /**
   * From 1, with a head start's first.
   *
   * @maxItems 16
   */
  steps: [number, ...number[]];
  /**
   * In each flattened tensor. Names go in sorted order.
   */
  places: {
    [k: string]: number[];
  };
}
/**
 * This message describes a cached expert that a device has been given.
 */
export interface KeptExpert {
  run: number;
  version: number;
  /**
   * Of its files.
   */
  state: "coming" | "ready" | "stuck";
}
export interface LinkMeasure {
  peer: string;
  round_trip_seconds: number;
  /**
   * Zero if there is no link.
   */
  bytes_per_second: number;
}
/**
 * This message says whether a shortcut worked. It follows `hello`, if both ends named one.
 */
export interface Tried {
  type: "tried";
  worked: boolean;
}
export interface Ping {
  type: "ping";
  at: number;
  /**
   * For the pong's body.
   */
  filler_bytes: number;
}
export interface Pong {
  type: "pong";
  at: number;
}
export interface Want {
  type: "want";
  id: number;
  hash: string;
  offset: number;
  size: number;
}
/**
 * Mail carries a part of an envelope between the stages of a split model.
 */
export interface Mail {
  type: "mail";
  more: boolean;
}
export interface Measures {
  loss: number;
  /**
   * Of a classifier.
   */
  accuracy?: number | null;
  /**
   * @maxItems 5
   */
  samples: string[];
  probes: {
    [k: string]: number;
  };
}
/**
 * An offer describes a run that a tab could help.
 */
export interface Offer {
  run: number;
  ended: boolean;
  /**
   * Why no tab can start on it now, if none can.
   */
  obstacle: string;
  /**
   * If not, only the agent can help it.
   */
  suits_tabs: boolean;
  step: Step | null;
  memory_bytes: number;
  /**
   * Downloaded before the first step, at most.
   */
  joining_bytes: number;
}
/**
 * This message names the graph of a run's training step.
 */
export interface Step {
  graph: Blob;
  /**
   * They get `Optimiser.hidden_share`.
   */
  hidden_matrices: string[];
}
/**
 * A piece says where some bytes belong, in an update or a replay that goes up in pieces.
 */
export interface Piece {
  /**
   * Of the whole.
   */
  hash: string;
  offset: number;
  /**
   * Of the whole. Only `direct_bytes` needs it.
   */
  size?: number;
  /**
   * Asks to send so many straight to storage next.
   */
  direct_bytes?: number;
}
/**
 * Pieces are a stage's part of the base and of a version.
 *
 * With no checkpoint, the device patches what it holds.
 */
export interface Pieces {
  base: Blob | null;
  checkpoint: Blob | null;
  patches: Blob[];
}
/**
 * A pipeline lists the devices that hold one lease between them.
 *
 * The first of `hands` that is still there conducts.
 */
export interface Pipeline {
  /**
   * @maxItems 16
   */
  spans: [Span, Span, ...Span[]];
  /**
   * @maxItems 16
   */
  hands: [Hand, Hand, ...Hand[]];
  /**
   * In a micro-batch.
   */
  rows: number;
  bits: 8 | 16 | 32;
}
/**
 * A playground is a checkpoint that a visitor's browser can run.
 */
export interface Playground {
  /**
   * The path to which a blob's hash is added.
   */
  blobs: string;
  graph: Blob;
  /**
   * Any base, and then what was trained.
   */
  weights: Blob[];
  /**
   * A classifier has `labels` instead.
   */
  writer: Writer | null;
  labels: string[];
  /**
   * The grey on which a transparent picture is put.
   */
  background: number;
}
export interface Writer {
  tokenizer: Blob;
  wording: Wording;
  stops: number[];
  /**
   * The most that it writes.
   */
  tokens: number;
}
/**
 * A wording is the text around what a visitor types.
 *
 * The site has rendered any template already.
 */
export interface Wording {
  /**
   * Tokens that come before all.
   */
  lead: number[];
  /**
   * Before and after a prompt.
   */
  plain: string[];
  /**
   * Around a system prompt and a prompt. Empty if the model takes none.
   */
  with_system: string[];
}
/**
 * A posting tells a device to hold `span` of a version.
 *
 * The device then does `lease` with `pipeline`, or leads `chain`, or just asks again.
 */
export interface Posting {
  type: "posting";
  run: RunBrief;
  /**
   * This one, as the others know it.
   */
  device: string;
  span: Span;
  version: number;
  /**
   * Zero if the model is served.
   */
  batch: number;
  /**
   * Unless it holds that stage and version.
   */
  pieces: Pieces | null;
  /**
   * With `pieces`: of the whole version.
   */
  shapes: {
    [k: string]: number[];
  };
  /**
   * Those to which it should measure its links.
   */
  mates: string[];
  lease: Lease | null;
  crew: Pipeline | null;
  /**
   * If `run` is a cached expert's, that cached expert writes it.
   */
  chain: Chain | null;
  /**
   * In place of those before, most wanted first.
   */
  lodgers: CachedExpert[] | null;
}
/**
 * A problem is the body of every refusal.
 */
export interface Problem {
  code: string;
  reason: string;
}
/**
 * A receipt says that the site holds the update durably.
 *
 * Until the update is screened, `state` is `received`.
 */
export interface Receipt {
  lease: string;
  hash: string;
  state: string;
  refusal: Problem | null;
}
/**
 * This message names the weights that a device holds, with the hash that it computed.
 */
export interface ReplicaState {
  run: number;
  version: VersionName;
}
/**
 * A report is what a device says about the update that it uploads.
 */
export interface Report {
  /**
   * In place of a body that went up in pieces.
   */
  staged?: string | null;
  start: string;
  steps: number;
  loss: number;
  /**
   * What the steps took, with no transfer.
   */
  seconds: number;
  /**
   * By each of a pipeline, with commas.
   */
  passes?: string | null;
}
/**
 * A run has ended, so the device should stop any lease of it.
 *
 * The steps that are done earn credit, and the device should hand them in.
 */
export interface RunEnded {
  type: "run_ended";
  run: number;
}
/**
 * This message gives the result of screening an update. `credit` is the account's new total.
 */
export interface Screened {
  type: "screened";
  lease: string;
  refusal: Problem | null;
  credit: number;
}
/**
 * A device asks which peers have a blob. By asking, it offers the blob to later askers.
 */
export interface Seeking {
  hash: string;
}
/**
 * A signal goes over the site's socket, to set up a link between two devices.
 *
 * A `call` gets a `ring` and an `offer` gets an `answer`, or either gets a `refusal`.
 */
export interface Signal {
  type: "signal";
  kind: "call" | "ring" | "offer" | "answer" | "refusal";
  run: number;
  /**
   * The other device.
   */
  peer: string;
  /**
   * Chosen by the caller.
   */
  session: string;
  sdp: string;
  /**
   * From the site.
   *
   * @maxItems 4
   */
  servers: IceServer[];
}
/**
 * A signed piece lets a device send bytes straight to storage.
 *
 * The device must PUT exactly `size` bytes to `url`, with `If-None-Match: *` and no token.
 */
export interface SignedPiece {
  url: string;
  size: number;
}
/**
 * There may be work, so the device should ask now.
 */
export interface Wake {
  type: "wake";
}
/**
 * This answer says which peers have a blob.
 *
 * With no `peers`, the device gets the blob from the site.
 */
export interface Sources {
  shareable: boolean;
  /**
   * Peers have it, but its chunks are yet to be hashed.
   */
  pending: boolean;
  /**
   * They have it, or soon will.
   *
   * @maxItems 8
   */
  peers: string[];
  chunk_bytes: number;
  /**
   * @maxItems 65536
   */
  chunks: string[];
}
/**
 * With this offer, a device says that it is willing to hold a part of a model.
 */
export interface StageOffer {
  holding?: Holding | null;
  /**
   * With which its stage signs, by Ed25519.
   */
  key?: string | null;
  operations_per_second?: number | null;
  /**
   * @maxItems 16
   */
  links?: LinkMeasure[];
  /**
   * The last lease or chain that it was in.
   */
  finished?: string | null;
  /**
   * Whether it also answers prompts.
   */
  serves?: boolean;
  /**
   * @maxItems 64
   */
  lodgers?: KeptExpert[];
}
export interface Staged {
  /**
   * Go on from here.
   */
  received: number;
  /**
   * For the bytes from `received` on.
   */
  direct: SignedPiece | null;
}
/**
 * A pipeline's lease has failed its audit, so the device must hand in its kept envelopes.
 */
export interface Summons {
  type: "summons";
  lease: string;
}
/**
 * This answer confirms that the site holds an inspection's result.
 */
export interface Thanks {
  errand: string;
}
/**
 * The device should ask again after `seconds`, or sooner when the socket says `wake`.
 */
export interface Wait {
  type: "wait";
  reason: string;
  seconds: number;
  /**
   * There is no run to help, as opposed to a round's wait.
   */
  idle: boolean;
  /**
   * The one run that the allowance names has ended.
   */
  ended: boolean;
}
export interface WorkRequest {
  protocol?: number;
  hardware: Hardware;
  allowance?: Allowance;
  /**
   * Those that it has.
   *
   * @maxItems 32
   */
  bases?: string[];
  /**
   * It has yet to load `replica`, so wants no lease.
   */
  loading?: boolean;
  replica?: ReplicaState | null;
  head_start?: HeadStartDone | null;
  /**
   * If training has just failed, on which run.
   */
  failed_run?: number | null;
  /**
   * How other devices may link to it.
   */
  peers?: "direct" | "relay" | "none";
  stage?: StageOffer | null;
}
