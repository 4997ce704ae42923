//! A webhook receiver and a mail server, on loopback, that keep what they are sent.

use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

#[derive(Clone, Debug)]
pub struct Post {
    /// With the query.
    pub path: String,
    pub body: Value,
    pub is_accepted: bool,
}

#[derive(Clone)]
pub struct Hook {
    pub url: String,
    posts: Arc<Mutex<Vec<Post>>>,
    /// Status lines and bodies to answer with first. After those it accepts.
    refusals: Arc<Mutex<Vec<(&'static str, &'static str)>>>,
}

async fn serve<F: Future<Output = Option<()>> + Send + 'static>(
    talk: impl Fn(BufReader<TcpStream>) -> F + Send + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(talk(BufReader::new(stream)));
        }
    });
    address
}

async fn line(stream: &mut BufReader<TcpStream>) -> Option<String> {
    let mut line = String::new();
    (stream.read_line(&mut line).await.ok()? > 0).then(|| line.trim_end_matches("\r\n").into())
}

impl Hook {
    pub async fn start() -> Self {
        let hook = Self { url: String::new(), posts: Arc::default(), refusals: Arc::default() };
        let serving = hook.clone();
        Self { url: format!("http://{}", serve(move |stream| serving.clone().answer(stream)).await), ..hook }
    }

    async fn answer(self, mut stream: BufReader<TcpStream>) -> Option<()> {
        let (path, mut length) = (line(&mut stream).await?.split(' ').nth(1)?.to_owned(), 0);
        while let Some((name, value)) = line(&mut stream).await?.split_once(':') {
            length = if name.eq_ignore_ascii_case("content-length") { value.trim().parse().ok()? } else { length };
        }
        let mut body = vec![0; length];
        stream.read_exact(&mut body).await.ok()?;
        let refusal = self.refusals.lock().unwrap().pop();
        let post = Post { path, body: serde_json::from_slice(&body).unwrap(), is_accepted: refusal.is_none() };
        self.posts.lock().unwrap().push(post);
        let (status, body) = refusal.unwrap_or(("200 OK", r#"{"errcode":0,"errmsg":"ok","code":0}"#));
        let answer = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}", body.len());
        stream.write_all(answer.as_bytes()).await.ok()
    }

    pub fn refuse_next(&self, status: &'static str, body: &'static str) {
        self.refusals.lock().unwrap().push((status, body));
    }

    pub fn posts(&self) -> Vec<Post> {
        self.posts.lock().unwrap().clone()
    }

    /// Like `job failed firing`, for each alert of each accepted JSON message.
    pub fn news(&self) -> Vec<String> {
        let posts = self.posts().into_iter().filter(|post| post.is_accepted);
        let alerts = posts.flat_map(|post| post.body["alerts"].as_array().cloned().unwrap_or_default());
        alerts.map(|alert| ["subject", "event", "status"].map(|key| alert[key].as_str().unwrap()).join(" ")).collect()
    }
}

#[derive(Clone)]
pub struct Mailbox {
    pub url: String,
    /// Each is the dialogue's lines from the client, with the message.
    mails: Arc<Mutex<Vec<String>>>,
}

impl Mailbox {
    pub async fn start() -> Self {
        let mailbox = Self { url: String::new(), mails: Arc::default() };
        let serving = mailbox.clone();
        Self { url: format!("smtp://{}", serve(move |stream| serving.clone().take(stream)).await), ..mailbox }
    }

    async fn take(self, mut stream: BufReader<TcpStream>) -> Option<()> {
        let (mut heard, mut is_in_data) = (String::new(), false);
        stream.write_all(b"220 ready\r\n").await.ok()?;
        loop {
            let line = line(&mut stream).await?;
            heard += &format!("{line}\n");
            let answer = match (is_in_data, &*line) {
                (false, "DATA") => "354 go on\r\n",
                (true, ".") => {
                    self.mails.lock().unwrap().push(std::mem::take(&mut heard).replace("=\n", ""));
                    "250 taken\r\n"
                }
                (true, _) => continue,
                (false, _) if line.contains("TO:<gone@") => "550 no such user\r\n",
                (false, _) if line.contains("TO:<full@") => "452 the mailbox is full\r\n",
                (false, _) => "250 ok\r\n",
            };
            is_in_data = answer.starts_with("354");
            stream.write_all(answer.as_bytes()).await.ok()?;
        }
    }

    pub fn mails(&self) -> Vec<String> {
        self.mails.lock().unwrap().clone()
    }
}
