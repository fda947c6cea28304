import { mountChart } from "./chart/chart";
import { enableCopying } from "./copy";
import { keepLive } from "./live/refresh";
import { mountPlayground } from "./playground";
import { submitOnlyOnce } from "./submitting";
import { mountTab } from "./tab/panel";
import { enableTimeline } from "./timeline";
import { enableUploads } from "./upload";

enableCopying();
submitOnlyOnce();
enableUploads();
enableTimeline();
keepLive();
mountChart();
mountPlayground();
void mountTab();
