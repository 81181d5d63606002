//! What the user probably meant.

/// `did you mean NEAREST?` if one of `known` is close to `word`, else a list of them all.
pub fn suggestion(word: &str, known: &[&str]) -> String {
    nearest(word, known).map_or_else(|| format!("use one of {}", known.join(", ")), did_you_mean)
}

pub fn did_you_mean(word: &str) -> String {
    format!("did you mean {word}?")
}

/// Compares what follows the last dot, so that a key is also found in another section.
pub fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let last = |name: &str| name.rsplit('.').next().unwrap_or(name).to_lowercase();
    let typed = last(word);
    let meant = OTHER_TOOLS.iter().find(|(theirs, _)| *theirs == typed).map_or(typed.as_str(), |(_, ours)| ours);
    let similarity = |name: &str| strsim::jaro_winkler(meant, &last(name));
    known.iter().copied().filter(|name| similarity(name) > 0.8).max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
}

/// Names from other vocoder trainers that are spelled too differently to be found.
const OTHER_TOOLS: [(&str, &str); 11] = [
    ("lr", "learning_rate"),
    ("sr", "rate"),
    ("sample_rate", "rate"),
    ("sampling_rate", "rate"),
    ("n_mels", "mels"),
    ("num_mels", "mels"),
    ("n_mel_channels", "mels"),
    ("fft_size", "n_fft"),
    ("filter_length", "n_fft"),
    ("epochs", "steps"),
    ("max_steps", "steps"),
];
