from leaflint.rules.finding import Lack

LACKS = Lack.STATEMENT
