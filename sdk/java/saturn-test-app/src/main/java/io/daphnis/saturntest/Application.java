package io.daphnis.saturntest;

import com.vip.saturn.job.spring.GenericSpringSaturnApplication;

/** Starts Spring from applicationContext.xml. */
public class Application extends GenericSpringSaturnApplication {
    @Override
    public void init() {
        super.init();
        Ledger.note("init", null, null, null);
    }

    @Override
    public void destroy() {
        super.destroy();
        Ledger.note("destroy", null, null, null);
    }
}
