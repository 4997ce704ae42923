//! Lateness against load, on logarithmic axes.

use maud::html;

use crate::witness::Window;

const COLOURS: [&str; 5] = ["#0072b2", "#56b4e9", "#d55e00", "#009e73", "#cc79a7"];

pub fn draw(curves: &[(String, Vec<Window>)]) -> String {
    let x = |load: f64| (70.0 + (load / 50.0).log10() * 200.0).round();
    let y = |lateness: f64| (320.0 - lateness.clamp(1.0, 5000.0).log10() * 78.0).round();
    let chart = html! {
        svg xmlns="http://www.w3.org/2000/svg" width="680" height="380" font-family="sans-serif" font-size="12" fill="#333" {
            rect width="680" height="380" fill="#fff" {}
            text x="70" y="20" font-weight="bold" { "p99 start lateness. A hollow point missed fires, or passed 1 s" }
            @for (lateness, label) in [(1.0, "1 ms"), (10.0, "10 ms"), (100.0, "100 ms"), (1000.0, "1 s")] {
                path d=(format!("M70 {}H660", y(lateness))) stroke="#ddd" {}
                text x="62" y=(y(lateness) + 4.0) text-anchor="end" { (label) }
            }
            @for load in [100, 300, 1000, 3000, 10_000, 30_000] {
                path d=(format!("M{} 32V325", x(load.into()))) stroke="#ddd" {}
                text x=(x(load.into())) y="340" text-anchor="middle" { (load) }
            }
            text x="365" y="365" text-anchor="middle" { "shard runs a second" }
            @for (((name, curve), colour), place) in curves.iter().zip(COLOURS).zip(0..) {
                @let points: Vec<_> = curve.iter().map(|window| (x(window.load.into()), y(window.p99 as f64), window.is_held())).collect();
                polyline points=(points.iter().map(|(x, y, _)| format!("{x},{y} ")).collect::<String>()) fill="none" stroke=(colour) stroke-width="2" {}
                @for (x, y, is_held) in &points {
                    circle cx=(x) cy=(y) r="4" stroke=(colour) stroke-width="2" fill=(if *is_held { colour } else { "#fff" }) {}
                }
                text x="510" y=(245 + 16 * place) fill=(colour) font-weight="bold" { (name) }
            }
        }
    };
    chart.into_string()
}
