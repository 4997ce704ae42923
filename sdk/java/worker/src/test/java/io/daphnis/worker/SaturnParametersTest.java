package io.daphnis.worker;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class SaturnParametersTest {
    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            value = {
                "{a}-{b}   | a=1, b = 2   | 1-2",
                "{a}       | a={b},b=2    | 2",
                "{k{a}}    | a=1,k1=x     | x",
                "{x} {a} { | a=1          | {x} 1 {",
                "{x{a}}    | a=1          | {x{a}}",
                "{a}       | a=1=2        | {a}",
                "!!{a}!!   | a=k@@1##2    | \"k=1,2\""
            })
    void substitutesAndThenUnescapes(String shardParam, String jobParam, String expected) throws Exception {
        assertEquals(expected, SaturnParameters.resolve(shardParam, jobParam));
    }

    @Test
    void refusesACircle() {
        Failure failure = assertThrows(Failure.class, () -> SaturnParameters.resolve("{a}", "a={b},b={a}"));
        assertEquals("{a} in the job's parameter refers to itself", failure.getMessage());
    }

    @Test
    void refusesAnExplosion() {
        StringBuilder doubling = new StringBuilder("k0=0123456789");
        for (int level = 1; level <= 40; level++) {
            doubling.append(String.format(",k%d={k%d}{k%<d}", level, level - 1));
        }
        assertThrows(Failure.class, () -> SaturnParameters.resolve("{k40}", doubling.toString()));
    }
}
