//! Line charts as SVG.

const WIDTH: f64 = 960.0;
const LEFT: f64 = 80.0;
const PLOT_WIDTH: f64 = WIDTH - LEFT - 30.0;
const PLOT_HEIGHT: f64 = 130.0;
const PANEL_HEIGHT: f64 = PLOT_HEIGHT + 60.0;

pub const GREY: &str = "#7b8794";
pub const BLUE: &str = "#2680c2";
pub const ORANGE: &str = "#c26a00";
pub const GREEN: &str = "#147d64";

/// Someone else's text, for HTML and SVG.
pub fn escaped(text: &str) -> String {
    html_escape::encode_quoted_attribute(&plimsoll_core::text::escape_control_chars(text)).into()
}

pub struct Line {
    pub name: &'static str,
    pub colour: &'static str,
    /// Evenly spaced from left to right. An absent one is a gap.
    pub values: Vec<Option<f64>>,
}

pub struct Panel {
    pub title: String,
    pub lines: Vec<Line>,
    /// The unit of the values' axis, in the values' own, and what follows its numbers.
    pub unit: (f64, &'static str),
    /// By the index of a value.
    pub ticks: Vec<(usize, String)>,
    /// A vertical rule, likewise.
    pub mark: Option<(usize, String)>,
}

/// One panel under another.
pub fn draw(title: &str, panels: &[Panel]) -> String {
    let placed = panels.iter().enumerate().map(|(index, panel)| {
        let top = 34.0 + index as f64 * PANEL_HEIGHT;
        format!(
            "<g transform='translate({LEFT} {top})'>\n{}</g>\n",
            panel.draw()
        )
    });
    let height = panels.len() as f64 * PANEL_HEIGHT + 10.0;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' font-family='sans-serif' \
         font-size='12' fill='#1f2933'>\n<title>{}</title>\n\
         <rect width='100%' height='100%' fill='white'/>\n{}</svg>\n",
        escaped(title),
        placed.collect::<String>()
    )
}

/// The least round number that is not under `value`, and halves to a round one.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.max(1e-3).log10().floor());
    [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0]
        .map(|it| it * power)
        .into_iter()
        .find(|it| *it >= value)
        .unwrap_or(10.0 * power)
}

impl Panel {
    fn draw(&self) -> String {
        let values = self
            .lines
            .iter()
            .flat_map(|line| line.values.iter().flatten());
        let top = round_up(values.copied().fold(0.0, f64::max) / self.unit.0);
        let count = self
            .lines
            .iter()
            .map(|line| line.values.len())
            .max()
            .unwrap_or(0);
        let x = |index: usize| PLOT_WIDTH * index as f64 / (count.max(2) - 1) as f64;
        let y = |value: f64| PLOT_HEIGHT * (1.0 - value / top);

        let names = self
            .lines
            .iter()
            .map(|it| format!("<tspan dx='18' fill='{}'>{}</tspan>", it.colour, it.name));
        let mut text = format!(
            "<text y='-14'><tspan font-weight='bold'>{}</tspan>{}</text>\n",
            escaped(&self.title),
            names.collect::<String>()
        );
        for level in [0.0, top / 2.0, top] {
            text += &format!(
                "<path d='M0 {0:.1}h{PLOT_WIDTH}' stroke='#e4e7eb'/><text x='-8' y='{0:.1}' dy='4' text-anchor='end'>{1}{2}</text>\n",
                y(level),
                (level * 1e4).round() / 1e4,
                self.unit.1
            );
        }
        for (index, label) in &self.ticks {
            text += &format!(
                "<text x='{:.1}' y='{PLOT_HEIGHT}' dy='16' text-anchor='middle'>{}</text>\n",
                x(*index),
                escaped(label)
            );
        }
        if let Some((index, label)) = &self.mark {
            text += &format!(
                "<path d='M{0:.1} 0v{PLOT_HEIGHT}' stroke='#1f2933' stroke-dasharray='3'/><text x='{0:.1}' dx='5' y='22'>{1}</text>\n",
                x(*index),
                escaped(label)
            );
        }
        for Line { colour, values, .. } in &self.lines {
            let (mut path, mut command) = (String::new(), 'M');
            for (index, value) in values.iter().enumerate() {
                // A point that stands alone shows by its round cap.
                let dot = if command == 'M' { "h0" } else { "" };
                path.extend(value.map(|value| {
                    format!(
                        "{command}{:.1} {:.1}{dot}",
                        x(index),
                        y(value / self.unit.0)
                    )
                }));
                command = if value.is_some() { 'L' } else { 'M' };
            }
            text += &format!(
                "<path d='{path}' fill='none' stroke='{colour}' stroke-width='1.5' stroke-linecap='round' stroke-linejoin='round'/>\n"
            );
        }
        text
    }
}
