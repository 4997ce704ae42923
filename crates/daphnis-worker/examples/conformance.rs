//! The worker that the conformance suite runs. The Java and Python SDKs each have its twin.

use std::{
    error::Error,
    fs::OpenOptions,
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    time::Duration,
};

use daphnis_worker::{Context, Facts, Handler, UpstreamShard, Worker};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn note(context: &Context, event: &str, extra: &str) -> Result {
    let Facts { job, run, shard, attempt, .. } = &**context;
    let line = format!("{event} {job} {run} {shard} {attempt} {} {extra}\n", std::process::id());
    Ok(OpenOptions::new().create(true).append(true).open(std::env::var("LEDGER")?)?.write_all(line.as_bytes())?)
}

async fn echo(context: Context) -> String {
    context.log(format!("first from {}", context.shard));
    tokio::time::sleep(Duration::from_millis(200)).await;
    context.log(format!("second from {}", context.shard));
    let Facts {
        namespace,
        job,
        run,
        stage,
        executor,
        shard,
        shard_count,
        shard_param,
        param,
        scheduled_at,
        attempt,
        fence,
        ..
    } = &*context;
    format!(
        "{namespace}|{job}|{run}|{stage}|{executor}|{shard}|{shard_count}|{shard_param}|{param}|{scheduled_at}|{attempt}|{fence}"
    )
}

fn resume(context: Context) -> Result<String> {
    if context.attempt == 1 {
        context.save_checkpoint([0xff, 0, b'a'])?;
        return Err("not yet".into());
    }
    Ok(context.checkpoint().unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect())
}

fn reschedule(context: Context) -> Result {
    context.alarm("critical", "rescheduled", &context.param);
    Ok(context.set_schedule(&context.job, &context.param)?)
}

fn chain(context: Context) -> Result {
    let date = context.scheduled_date()?;
    let previous = context.previous_scheduled_at()?.map(|time| time.to_string()).unwrap_or_default();
    let entry = |UpstreamShard { job, shard, shard_param, param, output, .. }: &UpstreamShard| {
        format!("{job}:{shard}:{shard_param}:{param}:{output}")
    };
    let entries = context.upstream()?.iter().map(entry).collect::<Vec<_>>().join(",");
    Ok(context.set_output(format!("{date}|{previous}|{entries}"))?)
}

fn behave(context: Context) -> Result {
    note(&context, "start", "-")?;
    let heed = || _ = context.sleep(Duration::MAX);
    match &*context.shard_param {
        "spin" => loop {
            std::hint::spin_loop();
        },
        "read" => {
            let listener = TcpListener::bind("127.0.0.1:0")?;
            TcpStream::connect(listener.local_addr()?)?.read_exact(&mut [0])?;
        }
        "thread" => {
            context.spawn(|_| std::thread::sleep(Duration::MAX));
            heed();
        }
        "child" => {
            note(&context, "child", &Command::new("sleep").arg("600").spawn()?.id().to_string())?;
            heed();
        }
        "ticks" => {
            (0..30).try_for_each(|_| context.sleep(Duration::from_millis(100)).map(|()| context.progress(None)))?
        }
        "crash" => std::process::exit(3),
        "once" if context.attempt > 1 => {}
        _ => heed(),
    }
    note(&context, "end", "-")
}

fn list(context: Context) -> Result {
    match context.param.parse::<u32>() {
        Ok(count) => context.add_shards((0..count).map(|number| format!("key-{number}"))),
        Err(_) => context.add_shards(context.param.split(',')),
    }?;
    Ok(())
}

fn main() -> io::Result<()> {
    let hook = |context: &Context, event| note(context, event, context.stop_cause.as_deref().unwrap_or("-"));
    let behave = Handler::blocking(behave).before_force_stop(move |context| hook(&context, "before")).post_force_stop(
        move |context| {
            context.log("released");
            hook(&context, "post")
        },
    );
    Worker::new()
        .handler("noop", Handler::asynchronous(async |_| {}))
        .handler("echo", Handler::asynchronous(echo))
        .handler("fail", Handler::blocking(|_| Err::<(), _>("boom")))
        .handler("resume", Handler::blocking(resume))
        .handler("reschedule", Handler::blocking(reschedule))
        .handler("chain", Handler::blocking(chain))
        .handler("list", Handler::blocking(list))
        .handler("behave", behave)
        .handler(
            "ignore",
            Handler::asynchronous(async |context: Context| {
                _ = note(&context, "start", "-");
                std::future::pending::<()>().await;
            }),
        )
        .serve()
}
