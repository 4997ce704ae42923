//! Somebody at the console with no browser: plain requests, as its forms send them.

use reqwest::{RequestBuilder, header::HeaderMap, redirect::Policy};

use crate::lab::Lab;

#[derive(Clone)]
pub struct Visitor {
    pub server: String,
    pub cookies: String,
    pub client: reqwest::Client,
}

#[derive(Debug)]
pub struct Page {
    pub status: u16,
    pub headers: HeaderMap,
    pub html: String,
}

pub fn encode(fields: &[(&str, &str)]) -> String {
    reqwest::Url::parse_with_params("http://localhost", fields).unwrap().query().unwrap_or_default().into()
}

fn unescape(html: &str) -> String {
    html.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", "\"").replace("&amp;", "&")
}

impl Visitor {
    pub fn stranger(server: &str) -> Self {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none()).build().unwrap();
        Self { server: server.into(), cookies: String::new(), client }
    }

    pub async fn with_token(lab: &Lab, token: &str) -> Self {
        let stranger = Self::stranger(&lab.url());
        Self { cookies: stranger.post("/sign-in", &[("token", token)]).await.cookie(), ..stranger }
    }

    pub async fn get(&self, path: &str) -> Page {
        Page::of(self.client.get(format!("{}{path}", self.server)).header("cookie", &self.cookies)).await
    }

    /// It does not say where it comes from.
    pub fn form(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        self.sending(path, "application/x-www-form-urlencoded", encode(fields).into())
    }

    fn sending(&self, path: &str, kind: &str, body: Vec<u8>) -> RequestBuilder {
        let request = self.client.post(format!("{}{path}", self.server));
        request.header("cookie", &self.cookies).header("content-type", kind).body(body)
    }

    pub async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Page {
        Page::of(self.form(path, fields).header("origin", &self.server)).await
    }

    /// Posts what `page` holds in hidden fields, and `more`.
    pub async fn confirm(&self, path: &str, page: &Page, more: &[(&str, &str)]) -> Page {
        let hidden = page.hidden();
        let fields = hidden.iter().map(|(name, value)| (&**name, &**value)).chain(more.iter().copied());
        let fields: Vec<_> = fields.collect();
        if path.ends_with("/upload") { self.upload(None, &fields).await } else { self.post(path, &fields).await }
    }

    pub async fn upload(&self, file: Option<(&str, &[u8])>, fields: &[(&str, &str)]) -> Page {
        const BOUNDARY: &str = "a-line-that-no-file-has";
        let file = file.map(|(name, bytes)| (format!("\"file\"; filename=\"{name}\""), bytes));
        let mut body = Vec::new();
        for (name, bytes) in fields.iter().map(|(name, value)| (format!("\"{name}\""), value.as_bytes())).chain(file) {
            body.extend(format!("--{BOUNDARY}\r\nContent-Disposition: form-data; name={name}\r\n\r\n").bytes());
            body.extend([bytes, b"\r\n"].concat());
        }
        body.extend(format!("--{BOUNDARY}--\r\n").bytes());
        let request = self.sending("/ns/default/upload", &format!("multipart/form-data; boundary={BOUNDARY}"), body);
        Page::of(request.header("origin", &self.server)).await
    }
}

impl Page {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, html: response.text().await.unwrap() }
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn cookie(&self) -> String {
        self.header("set-cookie").split(';').next().unwrap().into()
    }

    /// Without the frame around it.
    fn content(&self) -> &str {
        self.html.split_once("<main").map_or(&self.html, |(_, rest)| rest)
    }

    pub fn text(&self) -> String {
        unescape(&self.content().split('<').filter_map(|piece| Some(piece.split_once('>')?.1)).collect::<String>())
    }

    fn hidden(&self) -> Vec<(String, String)> {
        let inputs = self.content().split("<input type=\"hidden\" name=\"").skip(1);
        let fields = inputs.map(|input| input.split_once("\">").unwrap().0.split_once("\" value=\"").unwrap());
        fields.map(|(name, value)| (unescape(name), unescape(value))).collect()
    }

    /// The pages of the console that it links to.
    pub fn links(&self) -> Vec<String> {
        let links = self.html.split(" href=\"/ns/").skip(1).map(|rest| rest.split(['"', '#']).next().unwrap());
        links.map(|link| format!("/ns/{}", unescape(link))).collect()
    }
}
