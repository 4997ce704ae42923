//! What an ElasticJob job runs: a script, a request or a class.

use daphnis_model::{
    job::{Command, Convention, EnvValue, Http},
    time::{Millis, Span},
};

use super::config::Config;
use crate::{Converted, Options, Remark, java};

pub const SCRIPT: &str = "script.command.line";
pub const STREAMING: &str = "streaming.process";
pub const URI: &str = "http.uri";

pub fn set(config: &Config, options: &Options, out: &mut Converted) -> Result<(), Remark> {
    let kind = match [config.get("elasticJobClass"), config.get("elasticJobType")]
        .into_iter()
        .find(|kind| !kind.is_empty())
    {
        Some(kind) => kind.trim(),
        None if !config.prop(SCRIPT).is_empty() => "SCRIPT",
        None if !config.prop(URI).is_empty() => "HTTP",
        None => options.class.as_deref().ok_or_else(|| match &config.bean {
            Some(bean) => out.remark("job-ref", format!("the file does not name the class of `{bean}`; add <bean id=\"{bean}\" class=\"...\"/>, or import from zk://")),
            None => out.remark("elasticJobClass", "a stored config does not name its class; give --class, or import from zk://"),
        })?,
    };
    match kind.to_uppercase().as_str() {
        "SCRIPT" => {
            let words = words(config.prop(SCRIPT)).map_err(|problem| out.remark(SCRIPT, problem))?;
            out.job.command = Some(Command::Direct(words));
            out.job.convention = Some(Convention::ElasticJob);
        }
        "HTTP" => request(config, out)?,
        _ if config.get("elasticJobClass").is_empty() && !config.get("elasticJobType").is_empty() => {
            return Err(out.remark("elasticJobType", format!("`{kind}` is neither SCRIPT nor HTTP")));
        }
        _ => class(kind, config, options, out),
    }
    Ok(())
}

/// The arguments as Commons Exec makes them. There is no shell, and no backslash escapes.
fn words(line: &str) -> Result<Vec<String>, &'static str> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    for c in line.chars() {
        match (quote, c) {
            (None, ' ') => words.extend(word.take()),
            (None, '"' | '\'') => (quote, word) = (Some(c), Some(word.unwrap_or_default())),
            _ if quote == Some(c) => quote = None,
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    if quote.is_some() {
        return Err("a quote is not closed");
    } else if words.is_empty() {
        return Err("it is missing");
    }
    // It puts quotes back around an argument that would need them in a shell, and the program gets those too.
    for word in &mut words[1..] {
        let bare = java::trim(word).trim_matches(['"', '\'']);
        *word = match (bare.contains('"'), bare.contains('\'')) {
            (true, true) => return Err("ElasticJob cannot run an argument with both kinds of quote"),
            (true, false) => format!("'{bare}'"),
            _ if bare.contains([' ', '\'']) => format!("\"{bare}\""),
            _ => bare.into(),
        };
    }
    words[0] = java::trim(&words[0]).into();
    Ok(words)
}

fn request(config: &Config, out: &mut Converted) -> Result<(), Remark> {
    let required = |key| {
        Some(config.prop(key).trim()).filter(|text| !text.is_empty()).ok_or_else(|| out.remark(key, "it is missing"))
    };
    let (url, method) = (required(URI)?.to_owned(), required("http.method")?.to_uppercase());
    let writes = ["POST", "PUT", "DELETE"].contains(&method.as_str());
    let body = Some(config.prop("http.data")).filter(|data| writes && !data.is_empty());
    let content_type = match config.prop("http.content.type") {
        // Java's client adds this by itself.
        "" => (body.is_some() && method != "PUT").then_some("application/x-www-form-urlencoded"),
        given => Some(given),
    };
    let limit = |key, default| match config.prop(key).trim() {
        "" => Ok(default),
        text => text.parse::<u32>().map(Millis::from).map_err(|_| out.remark(key, format!("`{text}` is not a number"))),
    };
    let (connect, read) =
        (limit("http.connect.timeout.milliseconds", 3000)?, limit("http.read.timeout.milliseconds", 5000)?);
    // The read timeout bounds each silence rather than the whole, and 0 is none.
    out.job.stall_timeout = (read > 0).then_some(Span(connect + read));
    out.job.convention = Some(Convention::ElasticJob);
    let headers = content_type.map(|text| ("Content-Type".into(), EnvValue::Text(text.into()))).into_iter().collect();
    out.job.http = Some(Http { method: Some(method), url, headers, body: body.map(Into::into), ..Http::default() });
    Ok(())
}

fn class(name: &str, config: &Config, options: &Options, out: &mut Converted) {
    // Spring registers its proxy of a bean, whose class does not exist outside it.
    let name = name.split("$$").next().unwrap_or(name);
    if name.contains("$Proxy") || name.is_empty() {
        out.lose("elasticJobClass", format!("`{name}` is a proxy; write the job's own class as the handler's name"));
    } else if ["SimpleJob", "DataflowJob"].iter().any(|interface| name.ends_with(&format!(".{interface}")))
        && ["org.apache.shardingsphere.", "com.dangdang.ddframe.job.api."]
            .iter()
            .any(|package| name.starts_with(package))
    {
        out.lose(
            "elasticJobClass",
            format!("`{name}` is an interface; write the job's own class as the handler's name"),
        );
    }
    if config.is_configured_bean {
        out.lose("job-ref", "the bean's properties are not set; have the worker's --factory supply the bean");
    }
    out.job.handler =
        Some(java::handler("java -cp daphnis-worker.jar io.daphnis.elasticjob.Main", name, &out.job, options));
    if config.prop(STREAMING).trim().eq_ignore_ascii_case("true") {
        out.job.env.insert("ELASTICJOB_STREAMING_PROCESS".into(), EnvValue::Text("true".into()));
    }
}
