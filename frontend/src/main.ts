import { mountChart } from "./chart/chart";
import { enableCopying } from "./copy";
import { keepLive } from "./live/refresh";
import { enableTimeline } from "./timeline";
import { enableUploads } from "./upload";

enableCopying();
enableUploads();
enableTimeline();
keepLive();
mountChart();
