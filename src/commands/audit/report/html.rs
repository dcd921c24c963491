//! The report as one page, which loads nothing and runs nothing.

use restante_protocol::{Name, Timestamp};

use super::ledger::Ledger;
use super::timeline::{Lane, Moment, Slot, Timeline};
use crate::output::escape::html;
use crate::output::{Cell, Row, counted, label};
use crate::values::show_time;

const STYLE: &str = include_str!("style.css");
/// Columns in which anything but 0 deserves a look.
const ALARMING: [&str; 6] = ["loss_rate", "gaps", "dead_letters", "refused_acks", "naks", "broken"];

pub fn page(ledger: &Ledger, timeline: &Timeline) -> String {
    let (topic, origin) = (html(ledger.origin.topic.as_str()), html(&ledger.origin.to_string()));
    let summary = ledger.summary();
    let cards: String = summary.cells().filter(|(_, cell)| cell.value().is_number()).map(card).collect();
    let (subscriptions, publishers) = (table(ledger.subscriptions()), table(ledger.publishers()));
    let (chart, moments) = (chart(timeline), moments(timeline));
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Delivery report: {topic}</title>
<style>
{STYLE}</style>
</head>
<body>
<header><p>Delivery report</p><h1>{topic}</h1><code>{origin}</code></header>
<dl>{cards}</dl>
<section><h2>Timeline</h2>{chart}</section>
<section><h2>Subscriptions</h2>{subscriptions}</section>
<section><h2>Publishers</h2>{publishers}</section>
<section><h2>What happened</h2>{moments}</section>
<footer>Times are UTC, by the cluster's clock. This page is a summary and proves nothing by itself:
<code>restante audit verify</code> checks the trail that it was made from.</footer>
</body>
</html>
"#
    )
}

fn card((key, cell): (&str, &Cell)) -> String {
    format!("<div><dt>{}</dt><dd>{}</dd></div>", label(key), html(cell.text()))
}

fn table(rows: impl Iterator<Item = Row>) -> String {
    let mut rows = rows.peekable();
    let Some(first) = rows.peek() else { return "<p>None.</p>".into() };
    let headings: String = first.cells().map(|(key, _)| format!("<th>{}</th>", label(key))).collect();
    let cell = |(key, cell): (&str, &Cell)| {
        let class = match cell.value().as_f64() {
            Some(0.0) => " class=\"zero\"",
            Some(_) if ALARMING.contains(&key) => " class=\"trouble\"",
            _ => "",
        };
        format!("<td{class}>{}</td>", html(cell.text()))
    };
    let body: String =
        rows.map(|row| format!("<tr>{}</tr>\n", row.cells().map(cell).collect::<String>())).collect();
    format!(
        "<div class=\"wide\"><table>\n<thead><tr>{headings}</tr></thead>\n<tbody>\n{body}</tbody></table></div>"
    )
}

/// To the millisecond.
fn time(time: Timestamp) -> String {
    show_time(time).replace('T', " ").chars().take("2026-01-01 00:00:00.000".len()).collect()
}

fn chart(timeline: &Timeline) -> String {
    let lanes: String = timeline.lanes.iter().map(|it| lane(timeline, it)).collect();
    let [start, middle, end] =
        [0, timeline.slots / 2, timeline.slots].map(|slot| time(timeline.time_of(slot)));
    let more = if timeline.has_more_lanes { " Only the first subscriptions are drawn." } else { "" };
    format!(
        "<div class=\"chart\">\n{lanes}<span></span><div class=\"axis\"><span>{start}</span><span>{middle}</span><span>{end}</span></div></div>\n\
         <p><i class=\"stored\"></i>stored <i class=\"acked\"></i>acknowledged <i class=\"mark\"></i>a NAK, refusal, gap, \
         dead letter or broken connection. Each lane has its own scale.{more}</p>"
    )
}

fn lane(timeline: &Timeline, lane: &Lane) -> String {
    let slots = &lane.slots[..timeline.slots];
    let most = slots.iter().map(|slot| slot.events).max().unwrap_or(0) as f64;
    let class = if lane.name.is_some() { "acked" } else { "stored" };
    let draw = |(at, &Slot { events, troubles }): (usize, &Slot)| {
        let shape = |class, y: f64, height: f64, count, noun| {
            let title = format!("{}: {}", time(timeline.time_of(at)), counted(count, noun));
            format!(
                r#"<rect class="{class}" x="{at}.1" y="{y:.1}" width=".8" height="{height:.1}"><title>{title}</title></rect>"#
            )
        };
        let height = (30.0 * events as f64 / most).max(2.0);
        let bar = (events > 0).then(|| shape(class, 40.0 - height, height, events, "event"));
        bar.into_iter().chain((troubles > 0).then(|| shape("mark", 2.0, 5.0, troubles, "setback")))
    };
    let shapes: String = slots.iter().enumerate().flat_map(draw).collect();
    let (name, width) = (html(lane.name.as_ref().map_or("(publishers)", Name::as_str)), slots.len());
    format!(
        "<span>{name}</span><svg role=\"img\" aria-label=\"{name}\" viewBox=\"0 0 {width} 40\" preserveAspectRatio=\"none\">{shapes}</svg>\n"
    )
}

fn moments(timeline: &Timeline) -> String {
    let item = |moment: &Moment| {
        let class = if moment.is_trouble { " class=\"trouble\"" } else { "" };
        format!("<li{class}><time>{}</time><span>{}</span></li>\n", time(moment.time), html(&moment.text))
    };
    let earlier = match timeline.earlier_moments {
        0 => String::new(),
        count => {
            format!("<p><code>restante audit log</code> also has {}.</p>", counted(count, "earlier one"))
        }
    };
    format!("{earlier}<ol>\n{}</ol>", timeline.moments.iter().map(item).collect::<String>())
}
