// The worker that holds the weights, and trains.

import { expose } from "comlink";
import { Replica } from "./training/replica";

expose(new Replica());
