//! TLS for the API, and TLS and SASL to ZooKeeper.

use daphnis_sandbox::{Output, free_address};

use daphnis_testbed::receivers::Hook;

use crate::alerts::heard;
use crate::lab::{Lab, assert_has, fleet_on};

/// Writes NAME.crt, NAME.key, and both as NAME.pem. The certificate is its own authority.
fn certify(lab: &daphnis_sandbox::Fleet, name: &str, host: &str) {
    let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed([host.into()]).unwrap();
    let (certificate, key) = (cert.pem(), signing_key.serialize_pem());
    for (end, text) in [("pem", key.clone() + &certificate), ("crt", certificate), ("key", key)] {
        std::fs::write(lab.folder().join(format!("{name}.{end}")), text).unwrap();
    }
}

#[tokio::test]
async fn clients_and_executors_reach_a_server_over_tls_and_trust_no_other() {
    let mut lab = Lab::bare().await;
    let url = lab.url().replace("http:", "https:");
    let host = url.split([':', '/']).nth(3).unwrap();
    certify(&lab, "server", host);
    certify(&lab, "other", host);
    lab.launch_server(&["--tls-cert", "server.crt", "--tls-key", "server.key"]).unwrap();
    lab.logged("server", "serving on https://").await;
    lab.launch_executor("a", &["--ca-file", "server.crt"]).await.unwrap();
    lab.write("job.yaml", "jobs: {job: {command: echo sent in private}}");
    let secure = async |line: &str| lab.cli(&format!("{line} --server {url} --ca-file server.crt")).await;
    secure("apply -f job.yaml").await;
    secure("trigger job --wait").await;
    assert_eq!(secure("logs job").await, "sent in private\n");
    assert_has(&lab.refused(&format!("jobs --server {url}")).await, "--ca-file");
    assert_has(&lab.refused(&format!("jobs --server {url} --ca-file other.crt")).await, "certificate");
    lab.refused("jobs").await;
}

#[tokio::test]
async fn certificates_are_issued_once_raise_an_alert_before_they_expire_and_are_renewed() {
    let (mut lab, hook) = (Lab::bare().await, Hook::start().await);
    let (url, address) = (lab.url().replace("http:", "https:"), lab.url().replace("http://", ""));
    let issue = format!("certificates tls server=Daphnis.example,{}", address.split(':').next().unwrap());
    lab.cli(&format!("{issue} --valid-for 10d")).await;
    let read = |lab: &Lab, name: &str| std::fs::read(lab.folder().join("tls").join(name)).unwrap();
    let (authority, flags) = (read(&lab, "ca.crt"), ["--tls-cert", "tls/server.crt", "--tls-key", "tls/server.key"]);
    lab.launch_server(&flags).unwrap();
    lab.logged("server", "serving on https://").await;
    let secure = async |lab: &Lab, line: &str| lab.cli(&format!("{line} --server {url} --ca-file tls/ca.crt")).await;
    lab.until("the alert", async || secure(&lab, "alerts").await.contains("certificate_expiring").then_some(())).await;
    lab.write("channel.yaml", &format!("channels: {{ops: {{webhook: '{}'}}}}", hook.url));
    secure(&lab, "apply -f channel.yaml").await;

    assert_has(&lab.cli("certificates tls").await, "issued");
    assert!(!lab.cli(&issue).await.contains("issued") && read(&lab, "ca.crt") == authority);
    lab.kill_server();
    lab.launch_server(&flags).unwrap();
    heard(&lab, &hook, &[&format!("{address} certificate_expiring")]).await;
    lab.until("its end", async || {
        let open = lab.run(&["alerts", "--open", "--json", "--server", &url, "--ca-file", "tls/ca.crt"]).await.ok()?;
        (open.stdout == "[]\n").then_some(())
    })
    .await;

    // A renewed authority accepts the old certificates, and the old authority the new ones.
    lab.write("old.crt", std::str::from_utf8(&authority).unwrap());
    lab.cli("certificates tls --renew --valid-for 3650d").await;
    assert_ne!(read(&lab, "ca.crt"), authority);
    secure(&lab, "jobs").await;
    let mut openssl = std::process::Command::new("openssl");
    openssl.args(["verify", "-x509_strict", "-CAfile", "old.crt", "tls/server.crt"]).current_dir(lab.folder());
    assert_eq!(Output::of(openssl).await.unwrap().code, Some(0));
    std::fs::copy(lab.folder().join("tls/server.key"), lab.folder().join("tls/ca.key")).unwrap();
    assert_has(&lab.refused("certificates tls --renew").await, "is not the key of");
    std::fs::remove_file(lab.folder().join("tls/ca.key")).unwrap();
    assert_has(&lab.refused("certificates tls --renew").await, "ca.key is missing");
}

#[tokio::test]
async fn a_fleet_runs_on_a_zookeeper_that_demands_tls_a_certificate_and_sasl() {
    let (mut lab, secure) = (Lab::bare().await, free_address().unwrap());
    let mut fleet = fleet_on(&secure.to_string());
    certify(&fleet, "zookeeper", &secure.ip().to_string());
    certify(&fleet, "client", "127.0.0.1");
    certify(&fleet, "other", &secure.ip().to_string());
    let folder = fleet.folder().display().to_string();
    let login =
        "Server { org.apache.zookeeper.server.auth.DigestLoginModule required user_daphnis=\"the-sasl-password\"; };";
    std::fs::write(fleet.folder().join("jaas"), login).unwrap();
    let settings = format!(
        "secureClientPortAddress={}\nsecureClientPort={}\nserverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n\
         ssl.keyStore.location={folder}/zookeeper.pem\nssl.trustStore.location={folder}/client.crt\nssl.trustStore.type=PEM\nssl.hostnameVerification=false\n\
         authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider\nsessionRequireClientSASLAuth=true\n",
        secure.ip(),
        secure.port()
    );
    // Debian's ZooKeeper leaves the parts of Netty that TLS needs off its class path.
    let class_path = ["zookeeper", "netty-codec", "netty-resolver", "netty-transport-native-unix-common"]
        .map(|jar| format!("/usr/share/java/{jar}.jar"))
        .join(":");
    let jvm = [&*format!("-Djava.security.auth.login.config={folder}/jaas"), "-cp", &class_path];
    lab.zookeeper.kill(0);
    lab.zookeeper.configure(0, &settings, &jvm[..if std::env::var("ZOOKEEPER_HOME").is_ok() { 1 } else { 3 }]).unwrap();
    lab.zookeeper.launch(0).unwrap();
    lab.zookeeper.await_serving().await.unwrap();

    let variables = [
        ("CA", "zookeeper.crt"),
        ("CERT", "client.crt"),
        ("KEY", "client.key"),
        ("SASL_USER", "daphnis"),
        ("SASL_PASSWORD", "the-sasl-password"),
    ];
    fleet.env.extend(variables.map(|(name, value)| (format!("DAPHNIS_ZOOKEEPER_{name}"), value.into())));
    fleet.has_links = false;
    fleet.start_server().await.unwrap();
    fleet.start_executor("a", &[]).await.unwrap();
    fleet.apply("jobs: {job: {command: env}}").await.unwrap();
    fleet.ok(&["trigger", "job", "--wait"]).await.unwrap();
    assert!(!(fleet.ok(&["logs", "job"]).await.unwrap() + &fleet.log("a")).contains("the-sasl-password"));

    for (name, value, problem) in [("SASL_PASSWORD", "a-wrong-one", "SASL"), ("CA", "other.crt", "certificates")] {
        let mut command = fleet.command();
        command.args(["relock", "--zookeeper", &secure.to_string()]).env(format!("DAPHNIS_ZOOKEEPER_{name}"), value);
        let Output { code, stderr, .. } = Output::of(command).await.unwrap();
        assert!(code == Some(1) && stderr.contains(problem) && !stderr.contains("a-wrong-one"), "{stderr}");
    }
}
