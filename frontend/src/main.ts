import { mountChart } from "./chart/chart";
import { enableCopying } from "./copy";
import { keepLive } from "./live/refresh";
import { submitOnlyOnce } from "./submitting";
import { enableTimeline } from "./timeline";
import { enableUploads } from "./upload";

enableCopying();
submitOnlyOnce();
enableUploads();
enableTimeline();
keepLive();
mountChart();
