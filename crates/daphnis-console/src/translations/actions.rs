//! Names the actions of the audit trail. In English they keep the names that the command line filters by.

use daphnis_model::access::Action;

use crate::translations::preferences::Preferences;

impl Preferences {
    pub fn action(&self, action: Action) -> &'static str {
        let chinese = match action {
            Action::Acknowledge => "确认失败",
            Action::Apply => "保存定义",
            Action::Backfill => "补跑",
            Action::CreateNamespace => "创建命名空间",
            Action::CreateToken => "创建令牌",
            Action::DeclareDead => "宣告宕机",
            Action::Delete => "删除作业",
            Action::DeleteCalendar => "删除日历",
            Action::DeleteChannel => "删除通知渠道",
            Action::DeleteNamespace => "删除命名空间",
            Action::DeletePool => "删除资源池",
            Action::Disable => "禁用",
            Action::Drain => "排空",
            Action::Drill => "演练",
            Action::EndDrill => "结束演练",
            Action::SignIn => "登录",
            Action::SignOut => "强制退出",
            Action::Enable => "启用",
            Action::EndSilence => "结束静默",
            Action::ForceStop => "强制停止",
            Action::OpenNamespace => "访问命名空间",
            Action::Pause => "暂停",
            Action::RaiseAlarm => "上报告警",
            Action::Reload => "重新加载",
            Action::Rebalance => "重新均衡",
            Action::Rerun => "重跑",
            Action::Restart => "重启",
            Action::Restore => "从历史恢复",
            Action::Resume => "结束暂停",
            Action::RevokeToken => "吊销令牌",
            Action::Rollback => "回滚",
            Action::SearchLogs => "搜索日志",
            Action::SetSchedule => "修改调度",
            Action::Silence => "静默",
            Action::TestChannel => "测试通知渠道",
            Action::Trigger => "立即执行",
            Action::Undrain => "取消排空",
        };
        self.t(action.as_str(), chinese)
    }
}
