//! What the name of a column or of a JSON key says about its values.

/// Fields that name the audio, the surest first, as [`plain`] spells them.
const AUDIO_FIELDS: &str = "audiofilepath audiopath audiofilename audiofile wavfilename wavpath wavfile wav audio \
    filepath filename path file";
/// Other words by which a header is known.
const HEADER_WORDS: &str = "id uttid utteranceid fileid name speaker text transcript transcription sentence label \
    clip recording utterance";

/// The name of a time is made of a role, and optionally a subject before it, clock words around it, and a unit after it.
const ROLES: [(&str, Role); 5] = [
    ("start begin beginning beg tmin xmin stime from", Role::Start),
    ("onset", Role::Onset),
    ("offset", Role::Offset),
    ("end stop finish tmax xmax etime to until", Role::End),
    ("duration dur length len", Role::Duration),
];
const SUBJECTS: &str = "segment seg utterance utt clip chunk event";
/// Subjects whose duration may as well be that of the whole file.
const WIDE_SUBJECTS: &str = "audio speech";
const CLOCK_WORDS: &str = "timestamp time ts t at";
const UNITS: [(&str, f64); 2] =
    [("s sec secs second seconds", 1.0), ("ms msec msecs millis millisecond milliseconds", 1000.0)];
/// Roles that are everyday words too.
const LOOSE_ROLES: &str = "from to until length len";
/// Names that are about time, and do not say how.
const VAGUE_POINTS: &str = "time times timestamp timestamps timecode t t0 t1 t2 ts te st et in out position pos \
    interval span range segments";
/// Beside these, a role is about something else, as in `dc_offset`.
const OTHER_MATTERS: &str = "dc pitch gain utc date char token text is has";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Start,
    Onset,
    /// The end beside an onset, and else the start.
    Offset,
    End,
    Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Time {
    pub role: Role,
    /// How many of its unit make a second.
    pub per_second: f64,
    /// As `start` is, and `speech_start` and `from` are not.
    pub is_plain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    Time(Time),
    /// It looks like a place in a recording, as `start_frame` and `timestamp` do.
    UnclearPoint,
    /// It looks like a length, as `total_duration` and `seconds` do.
    UnclearLength,
    /// It is known to be no time, as `speaker` and `client_id` are.
    Label,
    Other,
}

#[derive(Debug)]
pub struct Field {
    /// As the list spells it.
    pub name: String,
    pub meaning: Meaning,
}

/// `Audio File` and `audio_file` are one name.
pub fn plain(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn is_among(known: &str, word: &str) -> bool {
    known.split(' ').any(|own| own == word)
}

/// The position of the field that names the audio.
pub fn audio_field<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<usize> {
    let names: Vec<String> = names.into_iter().map(plain).collect();
    AUDIO_FIELDS.split(' ').find_map(|known| names.iter().position(|name| name == known))
}

/// Whether headers are known to have this name.
pub fn is_known(name: &str) -> bool {
    let name = plain(name);
    is_among(AUDIO_FIELDS, &name) || is_among(HEADER_WORDS, &name) || time(&name).is_some_and(|time| time.is_plain)
}

/// How many of this unit make a second.
pub fn unit(word: &str) -> Option<f64> {
    let word = word.strip_prefix("in").unwrap_or(word);
    UNITS.iter().find(|(known, _)| is_among(known, word)).map(|&(_, per_second)| per_second)
}

/// What follows each of the `known` words that `name` starts with.
fn after<'a>(known: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    known.split(' ').filter_map(move |word| name.strip_prefix(word))
}

fn after_optional<'a>(known: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    after(known, name).chain([name])
}

/// The unit that closes a name, or seconds if nothing does.
fn closing_unit(rest: &str) -> Option<f64> {
    after_optional(CLOCK_WORDS, rest).find_map(|rest| if rest.is_empty() { Some(1.0) } else { unit(rest) })
}

fn time_without_subject(name: &str) -> Option<Time> {
    let mut roles = ROLES.iter().flat_map(|&(words, role)| words.split(' ').map(move |word| (word, role)));
    roles.find_map(|(word, role)| {
        let per_second = after_optional(CLOCK_WORDS, name).find_map(|rest| closing_unit(rest.strip_prefix(word)?))?;
        Some(Time { role, per_second, is_plain: !is_among(LOOSE_ROLES, word) })
    })
}

/// `name` is [`plain`].
fn time(name: &str) -> Option<Time> {
    let narrow = after(SUBJECTS, name).filter_map(time_without_subject);
    let wide = after(WIDE_SUBJECTS, name).filter_map(time_without_subject).filter(|time| time.role != Role::Duration);
    time_without_subject(name).or_else(|| narrow.chain(wide).next().map(|time| Time { is_plain: false, ..time }))
}

/// `startFrame2` has the words `start` and `frame`.
fn words(name: &str) -> Vec<String> {
    let letters: Vec<char> = name.chars().collect();
    let humps = letters.chunk_by(|before, letter| !(before.is_lowercase() && letter.is_uppercase()));
    let words = humps.flat_map(|hump| hump.split(|letter| !letter.is_alphabetic()));
    words.map(|word| String::from_iter(word).to_lowercase()).collect()
}

fn meaning(name: &str) -> Meaning {
    let whole = plain(name);
    let words = words(name);
    if let Some(time) = time(&whole) {
        return Meaning::Time(time);
    }
    if words.iter().any(|word| is_among(OTHER_MATTERS, word)) {
        return Meaning::Other;
    }
    let times: Vec<Time> = words.iter().filter_map(|word| time(word)).collect();
    let has_stem = |stems: &str| words.iter().any(|word| after(stems, word).next().is_some());
    let is_count = has_stem("sample frame");
    let is_point = times.iter().any(|time| time.is_plain && time.role != Role::Duration)
        || has_stem("start begin onset offset end stop")
        || (is_count && words.iter().any(|word| is_among("from to first last", word)));
    let is_vague = after_optional(SUBJECTS, &whole)
        .flat_map(|rest| after(VAGUE_POINTS, rest))
        .any(|rest| closing_unit(rest).is_some());
    if is_point || is_vague {
        Meaning::UnclearPoint
    } else if times.iter().any(|time| time.role == Role::Duration)
        || words.iter().any(|word| unit(word).is_some() || is_among("time samples frames nsamples nframes", word))
    {
        Meaning::UnclearLength
    } else if words.last().is_some_and(|word| is_among(HEADER_WORDS, word)) {
        Meaning::Label
    } else {
        Meaning::Other
    }
}

impl Field {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), meaning: meaning(name) }
    }
}
