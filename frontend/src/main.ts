import { mountChart } from "./chart/chart";
import { enableCopying } from "./copy";
import { keepLive } from "./live/refresh";
import { enableUploads } from "./upload";

enableCopying();
enableUploads();
keepLive();
for (const root of document.querySelectorAll<HTMLElement>("[data-chart]")) mountChart(root);
