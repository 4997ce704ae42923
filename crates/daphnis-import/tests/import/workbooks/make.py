"""Writes the workbooks in this folder. It needs openpyxl, Java, and the path of jxl 2.6.12's jar as its argument."""

import subprocess
import sys
from pathlib import Path

import openpyxl

HEADERS = """作业名称 作业类型 作业实现类 cron表达式 作业描述 本地模式 分片数 运行超时（Kill线程/进程）时间 自定义参数
分片序列号/参数对照表 Queue名 执行结果发送的Channel 优先Executor 只使用优先Executor 统计处理数据量的间隔秒数 负荷
显示控制台输出日志 暂停日期段 暂停时间段 串行消费 作业重要等级 上报运行状态 作业模式 依赖的作业 所属分组
运行超时（告警）时间 时区 failover 失败重跑 上游作业 下游作业 禁用超时（告警）时间 是否启用""".split()

# By column.
DEFAULTS = {5: False, 6: 1, 7: 0, 13: False, 14: 300, 15: 1, 16: False, 19: False, 20: 0, 21: True, 25: 0}
DEFAULTS |= {26: "Asia/Shanghai", 27: True, 28: False, 31: 0, 32: True}
JOBS = [
    {0: "fetch", 1: "SHELL_JOB", 3: "0 30 2 * * ?", 4: "下载账单", 7: 1800, 8: "bank=icbc", 9: "0=./fetch.sh {bank}"}
    | {12: "gw-1,gw-2", 13: True, 17: "10/1-10/7", 18: "2:00-2:59", 25: 600, 28: True, 30: "settle"},
    {0: "settle", 1: "PASSIVE_JAVA_JOB", 2: "com.acme.Settle", 6: 2, 9: '0="a,b",1=c##{d}', 12: "big-1", 15: 3}
    | {20: 5, 24: "billing,core", 27: False, 29: "fetch"},
    {0: "tidy", 1: "SHELL_JOB", 3: "0 0 0 1 1 ? 2099", 5: True, 9: "*=./tidy.sh", 26: "GMT+8", 27: False, 32: False},
]
ROWS = [[(DEFAULTS | job).get(column) for column in range(len(HEADERS))] for job in JOBS]
FOLDER = Path(__file__).parent


def save(name, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(FOLDER / name)


def as_text(cell):
    return str(cell).lower() if isinstance(cell, bool) else str("" if cell is None else cell)


table = "\n".join("\t".join(map(as_text, row)) for row in [HEADERS, *ROWS])
subprocess.run(["java", "-cp", sys.argv[1], "Export.java"], cwd=FOLDER, input=table.encode(), check=True)

# The same jobs after a person has been at them.
header = [None, "Owner", *(f" {title.upper().replace('（', '(').replace('）', ')')} " for title in reversed(HEADERS))]
fetch, settle, tidy = ([None, "ops", *reversed(row)] for row in ROWS)
fetch[-2] = " shell_job "
save(
    "reworked.xlsx",
    {
        "About": [["Jobs to move"]],
        "Nightly": [["Billing jobs"], [], header, [], settle, [], fetch, [None] * 34 + ["Total: 2"]],
        "Other": [header, tidy],
    },
)

short = ["JobName", "job type", "cron", "shardingTotalCount", "shardingItemParameters", "timeout"]
rows = [["fine", "SHELL_JOB", "0 0 * * * ?", 1, "0=true", 60], ["odd", "SHELL_JOB", "0 0 * * * ?", "two", "0=true"]]
save("mistaken.xlsx", {"Jobs": [short, *rows]})
save("headless.xlsx", {"Jobs": rows})
