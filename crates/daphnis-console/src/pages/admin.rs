//! These pages show the audit trail, the tokens and the namespaces.

use axum::response::Response;
use daphnis_clock::wall as now;
use daphnis_http::Result;
use daphnis_model::{
    access::{Action, AuditQuery, AuditResult, AuditRow, NamespaceRow, NewToken, Role, TokenRequest},
    name::{Name, escape},
    run::State,
    time::WallTime,
};
use daphnis_service::Command;
use maud::html;

use crate::{
    components::{
        dialog::Dialog,
        layout::Section,
        parts,
        parts::{ask, input},
    },
    request::{
        fields::Fields,
        view::{View, with_query},
    },
    translations::preferences::grouped,
};

const PAGE: u32 = 50;

pub async fn audit(v: View) -> Result<Response> {
    let query = AuditQuery {
        namespace: v.query.optional("namespace")?,
        actor: v.query.optional("actor")?,
        action: v.query.optional("action")?,
        target: v.query.optional("target")?,
        partial: true,
        limit: Some(PAGE),
        cursor: v.query.optional("cursor")?,
    };
    let entries = v.service.audit(&v.principal, query).await?;
    let filters = [
        ("actor", v.t("Who", "操作者")),
        ("action", v.t("Action", "操作")),
        ("target", v.t("Target", "对象")),
        ("namespace", v.t("Namespace", "命名空间")),
    ];
    let [who, action, target, namespace] = filters.map(|(_, label)| label);
    let columns = [v.t("When", "时间"), who, action, target, namespace, v.t("Result", "结果"), v.t("Detail", "详情")];
    let narrow = |key, value: &str| html! { a.plain href=(v.here_with(&[(key, value)])) { (value) } };
    let rows = html! {
        @for AuditRow { at, namespace, entry } in &entries.rows {
            tr {
                td.quiet { (v.time(WallTime::from(*at))) }
                td {
                    (narrow("actor", &entry.actor)) @if let Some(address) = &entry.address {
                        " " small.inline { (address) }
                    }
                }
                td { a.plain href=(v.here_with(&[("action", &entry.action)])) {
                    (entry.action.parse().map_or(&*entry.action, |action| v.action(action)))
                } }
                td { @if let Some(target) = &entry.target { (narrow("target", target)) } }
                td.quiet { @if let Some(namespace) = namespace { (narrow("namespace", namespace)) } }
                td { @match entry.result {
                    AuditResult::Done => (parts::badge(State::Succeeded, v.t("Done", "完成"))),
                    AuditResult::Failed => (parts::badge(State::Failed, v.t("Failed", "失败"))),
                    AuditResult::Denied => (parts::badge(State::Missed, v.t("Denied", "被拒绝"))),
                    AuditResult::Unknown => (parts::badge(State::Lost, v.t("Unknown", "未知"))),
                } }
                td.wide.detail { (v.message(&entry.detail)) }
            }
        }
    };
    let (title, mut actions) = (v.t("Audit trail", "审计日志"), vec![("", v.t("Any action", "全部操作"))]);
    actions.extend(Action::ALL.iter().map(|action| (action.as_str(), v.action(*action))));
    let content = html! {
        (parts::heading(&[], html! { (title) }, html! {}))
        form #filters .filters role="search" {
            @for (key, label) in filters.into_iter().filter(|(key, _)| *key != "action") {
                input.wide type="search" name=(key) value=(v.query.get(key)) placeholder=(label) aria-label=(label);
            }
            (parts::select("action", action, v.query.get("action"), &actions))
            button.button { (v.t("Filter", "筛选")) }
        }
        section.card {
            @if entries.rows.is_empty() && filters.iter().any(|(key, _)| v.query.has(key)) {
                @let advice = v.t("Other entries may exist. Try fewer filters.", "可能还有其他记录，请减少筛选条件。");
                (parts::empty(v.t("No entry matches the filters", "没有符合筛选条件的记录"), advice))
            } @else if entries.rows.is_empty() {
                @let advice = v.t(
                    "Every change and order is recorded here, also a refused one.", "所有更改和指令（包括被拒绝的）都会记录在这里。"
                );
                (parts::empty(v.t("No entries", "没有记录"), advice))
            } @else { (parts::table(&columns, rows)) }
            (parts::older(&v, entries.next.as_deref()))
        }
    };
    Ok(v.live_page(Section::Audit, title, content))
}

pub async fn tokens(v: View) -> Result<Response> {
    let tokens = v.service.tokens(&v.principal).await?;
    let columns = [
        v.t("Name", "名称"),
        v.t("Role", "角色"),
        v.t("Namespace", "命名空间"),
        v.t("Created", "创建"),
        v.t("Expires", "过期时间"),
        "",
    ];
    let rows = html! {
        @for token in &tokens {
            tr id={ "token-" (escape(token.namespace.as_deref().unwrap_or_default())) "/" (escape(&token.name)) } {
                td.wide { b { (token.name) } }
                td { (v.role(token.role)) }
                td { (token.namespace.as_deref().unwrap_or(v.t("All", "全部"))) }
                td.quiet { (v.time(WallTime::from(token.created_at))) " · " (token.created_by) }
                td.quiet { @match token.expires_at.map(WallTime::from) {
                    Some(at) if at <= now() => (parts::badge(State::TimedOut, v.t("Expired", "已过期"))),
                    Some(at) => (v.ago(at)),
                    None => (v.t("Never", "永不")),
                } }
                td {
                    (ask(
                        &with_query(
                            &v.url(&format!("/tokens/{}/revoke", escape(&token.name))),
                            &[("namespace", token.namespace.as_deref().unwrap_or_default())],
                        ),
                        "small danger",
                        "",
                        v.t("Revoke", "吊销")
                    ))
                }
            }
        }
    };
    let title = v.t("Tokens", "令牌");
    let content = html! {
        (parts::heading(&[], html! { (title) }, ask(&v.url("/new-token"), "primary", "plus", v.t("New token", "新建令牌"))))
        section.card {
            @if tokens.is_empty() {
                (parts::empty(v.t("Only the server's admin token", "目前只有服务器的管理员令牌"), v.t(
                    "Give each person and program a token of their own, so that the audit trail tells them apart.",
                    "建议为每个人和每个程序单独创建令牌，以便在审计日志中区分。",
                )))
            } @else { (parts::table(&columns, rows)) }
        }
    };
    Ok(v.live_page(Section::Tokens, title, content))
}

pub async fn create_token(v: View, fields: Fields) -> Result<Response> {
    let back = v.url("/tokens");
    let roles = [
        (Role::Viewer, v.t("reads jobs, runs, logs and alerts", "查看作业、运行记录、日志和告警")),
        (
            Role::Operator,
            v.t("also triggers, stops, reruns, enables and drains", "另可触发、停止、重跑、启停作业和排空执行器"),
        ),
        (Role::Editor, v.t("also changes jobs, and so runs any code", "另可修改作业，因而能运行任意代码")),
        (Role::Admin, v.t("also manages tokens, and reads the audit trail", "另可管理令牌、查看审计日志")),
    ];
    let chosen = fields.get("role").parse().unwrap_or(Role::Viewer);
    let namespace = if v.is_post { fields.get("namespace") } else { &v.namespace };
    let body = html! {
        (input("name", v.t("Name", "名称"), fields.get("name"), v.t("As the audit trail will show it.", "将显示在审计日志中。")))
        fieldset.field {
            legend { (v.t("Role", "角色")) }
            @for (role, meaning) in roles {
                label.tick {
                    input type="radio" name="role" value=(role) checked[role == chosen];
                    span { (v.role(role)) " " small.inline { (meaning) } }
                }
            }
        }
        (input("namespace", v.t("Namespace", "命名空间"), namespace, v.t("Left empty, it opens all.", "留空则适用于全部命名空间。")))
        (input(
            "expires",
            v.t("Expires after", "有效期"),
            fields.get("expires"),
            v.t("Like `90d`. Left empty, never.", "如 `90d`。留空则永不过期。")
        ))
    };
    let dialog = Dialog::new(v.t("New token", "新建令牌").into(), v.t("Create", "创建"), &back, body);
    let command = async {
        let request = TokenRequest {
            name: fields.required("name")?,
            role: fields.required("role")?,
            namespace: fields.optional("namespace")?,
            expires: fields.optional("expires")?,
        };
        let NewToken { row, token } = v.execute(Command::CreateToken(request)).await?;
        let body = html! {
            p { (v.t("Copy it now. It is shown this once, as only its hash is kept.", "请立即复制。令牌仅显示这一次，服务器只保存其哈希。")) }
            pre #secret .secret { (token) }
        };
        let (name, back) = (row.name, back.clone());
        let title = say!(v, "The token of {name}", "{name} 的令牌");
        Ok(Dialog { title, body, verb: None, is_destructive: false, back }.show(&v, None))
    };
    v.ask(Role::Admin, async { Ok(dialog) }, command).await
}

pub async fn revoke_token(v: View, fields: Fields) -> Result<Response> {
    let (name, back) = (v.part::<Name>("name")?, v.url("/tokens"));
    let body = html! {
        p { (v.t(
            "Whatever uses it is refused from now on, and whoever signed in with it is signed out.",
            "使用该令牌的请求将立即被拒绝，用它登录的会话也将失效。",
        )) }
        (parts::hidden("namespace", fields.get("namespace")))
        @if *name == v.principal.name && fields.some("namespace") == v.principal.namespace.as_deref() { p.callout.warning { (v.t("You are signed in with it.", "你当前正使用该令牌登录。")) } }
    };
    let dialog =
        Dialog::new(say!(v, "Revoke {name}?", "吊销 {name}？"), v.t("Revoke", "吊销"), &back, body).destructive();
    let command = async {
        v.execute::<()>(Command::RevokeToken { name: name.clone(), namespace: fields.optional("namespace")? }).await?;
        Ok(v.done(&back, say!(v, "{name} is revoked.", "{name} 已吊销。")))
    };
    v.ask(Role::Admin, async { Ok(dialog) }, command).await
}

pub async fn namespaces(v: View) -> Result<Response> {
    let namespaces = v.service.namespaces(&v.principal).await?;
    let manages = v.principal.require(Role::Admin, None).is_ok();
    let columns = [v.t("Namespace", "命名空间"), v.t("Jobs", "作业"), v.t("Executors", "执行器"), ""];
    let rows = html! {
        @for row in &namespaces {
            tr id={ "namespace-" (escape(&row.name)) } {
                td.wide {
                    a.name href={ "/ns/" (escape(&row.name)) } { (row.name) } " "
                    @if row.generation > 1 {
                        code { "daphnis secret --generation " (row.generation) } " "
                    }
                    @if row.name == v.namespace { span.chip.accent { (v.t("Current", "当前")) } }
                }
                td.number data-label=(columns[1]) { (grouped(row.jobs.into())) }
                td.number data-label=(columns[2]) { (row.executors) }
                td {
                    @if manages && row.jobs + row.executors == 0 && row.name != Name::default_namespace() {
                        (ask(
                            &v.url(&format!("/namespaces/{}/delete", escape(&row.name))),
                            "small danger",
                            "",
                            v.t("Delete", "删除")
                        ))
                    }
                }
            }
        }
    };
    let title = v.t("Namespaces", "命名空间");
    let actions = html! {
        @if manages { (ask(&v.url("/new-namespace"), "primary", "plus", v.t("New namespace", "新建命名空间"))) }
    };
    let content =
        html! { (parts::heading(&[], html! { (title) }, actions)) section.card { (parts::table(&columns, rows)) } };
    Ok(v.live_page(Section::Namespaces, title, content))
}

pub async fn create_namespace(v: View, fields: Fields) -> Result<Response> {
    let hint = v.t(
        "It has its own jobs, executors and secret. `daphnis secret --namespace NAME` prints that.",
        "命名空间拥有独立的作业、执行器和密钥。可用 `daphnis secret --namespace NAME` 获取密钥。",
    );
    let body = input("name", v.t("Name", "名称"), fields.get("name"), hint);
    let dialog =
        Dialog::new(v.t("New namespace", "新建命名空间").into(), v.t("Create", "创建"), &v.url("/namespaces"), body);
    let command = async {
        let NamespaceRow { name, created, .. } = v.execute(Command::CreateNamespace(fields.required("name")?)).await?;
        let notice = match created {
            true => say!(v, "{name} is created.", "{name} 已创建。"),
            false => say!(v, "{name} exists already, so nothing has changed.", "{name} 已存在，没有任何更改。"),
        };
        Ok(v.done(&format!("/ns/{}", escape(&name)), notice))
    };
    v.ask(Role::Admin, async { Ok(dialog) }, command).await
}

pub async fn delete_namespace(v: View) -> Result<Response> {
    let name = v.part::<Name>("name")?;
    let body = html! { p { (v.t(
        "Its history, channels and tokens go with it, and its secret stops working. It is refused while it has jobs or executors.",
        "其历史、通知渠道和令牌将一并删除，密钥随之失效。仍有作业或执行器时无法删除。",
    )) } };
    let dialog =
        Dialog::new(say!(v, "Delete {name}?", "删除 {name}？"), v.t("Delete", "删除"), &v.url("/namespaces"), body);
    let command = async {
        v.execute::<()>(Command::DeleteNamespace(name.clone())).await?;
        let left = if name == v.namespace { Name::default_namespace() } else { v.namespace.clone() };
        Ok(v.done(&format!("/ns/{}/namespaces", escape(&left)), say!(v, "{name} is deleted.", "{name} 已删除。")))
    };
    v.ask(Role::Admin, async { Ok(dialog.destructive()) }, command).await
}
